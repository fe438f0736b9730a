//go:build !cgo

package nvmlprobe

import "errors"

func query(Request) (Report, error) {
	return Report{}, errors.New("this build has no cgo and cannot load NVML")
}
