// Package hosttest has the files of a small GPU host, for tests that need no root.
package hosttest

import (
	"os"

	"nri-nvidia-driver/internal/elffile/elftest"
	"nri-nvidia-driver/internal/rootfs/roottest"
)

// The host's driver, and the file that describes its one GPU.
const (
	Version     = "580.95.05"
	Information = "/proc/driver/nvidia/gpus/0000:06:00.0/information"
)

// Module returns what a loaded module shows.
func Module() roottest.Files {
	return roottest.Files{
		"sys/module/nvidia/version": Version + "\n", "sys/module/nvidia/initstate": "live\n",
		"proc/devices": "Character devices:\n195 nvidia\n509 nvidia-uvm\n", "dev/": "",
		Information: "Model: Tesla T4\nGPU UUID: GPU-edfee158-11c1-52b8-0517-92f30e7fac88\nDevice Minor: 0\n",
	}
}

// Install returns the least that a driver needs, in /usr.
func Install() roottest.Files {
	return roottest.Files{
		"usr/bin/nvidia-smi":                   string(elftest.Library{Text: Version}.Bytes()),
		"usr/lib64/libnvidia-ml.so." + Version: string(elftest.Library{SONAME: "libnvidia-ml.so.1"}.Bytes()),
		"usr/lib64/libcuda.so." + Version:      string(elftest.Library{SONAME: "libcuda.so.1"}.Bytes()),
	}
}

// Sample writes both into a new directory, for an example, which has no testing.T.
func Sample() (root string, remove func()) {
	root, err := os.MkdirTemp("", "host")
	for _, files := range []roottest.Files{Module(), Install()} {
		if err == nil {
			err = files.Create(root)
		}
	}
	if err != nil {
		panic(err)
	}
	return root, func() { _ = os.RemoveAll(root) }
}
