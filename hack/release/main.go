// Command release packs the programs that the Makefile has built, and publishes the result.
// It runs at the top of the repository. Equal inputs give equal bytes.
package main

import (
	"errors"
	"log"
	"os"
)

const (
	product = "nri-nvidia-driver"
	hook    = "nri-nvidia-hook"
	distDir = "dist"

	imageArchive = product + ".tar"
	talosArchive = product + "-talos.tar"
	chartArchive = product + "-chart.tar"
	chartPackage = product + "-chart.tgz"
	checksumFile = "SHA256SUMS"
)

func main() {
	log.SetFlags(0)
	err := errors.New("usage: release pack PROGRAMS TOOLCHAIN | release publish [FLAG...] REGISTRY")
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "pack":
		err = pack(args[1], args[2])
	case len(args) > 1 && args[0] == "publish":
		err = publish(args[1:])
	}
	if err != nil {
		log.Fatal(err)
	}
}
