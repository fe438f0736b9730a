//go:build !cgo

package probe

import "errors"

func query(Request) (Report, error) {
	return Report{}, errors.New("this build has no cgo and cannot load NVML")
}
