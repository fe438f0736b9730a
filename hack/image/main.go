// Command image packs a root directory as the plugin's image.
package main

import (
	"errors"
	"log"
	"os"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"nri-nvidia-driver/hack/oci"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: image ROOT NAME ARCHIVE")
	}
	archive, err := os.Create(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	// The same as in the Dockerfile.
	config := v1.ImageConfig{Entrypoint: []string{"/usr/bin/nri-nvidia-driver"}, Env: []string{"PATH=/usr/bin"}}
	if err := errors.Join(oci.Write(archive, os.Args[2], config, os.Args[1]), archive.Close()); err != nil {
		log.Fatal(err)
	}
}
