// Command nri-nvidia-hook is the OCI createContainer hook that makes a mounted
// driver usable in a container. It also serves as nvidia-cdi-hook.
package main

import (
	"fmt"
	"os"
	"syscall"

	"nri-nvidia-driver/internal/hook"
)

func main() {
	// Any user of the container must be able to read what we write.
	syscall.Umask(0o022)
	if err := hook.Run(os.Args, os.Stdin, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "nri-nvidia-hook:", err)
		os.Exit(1)
	}
}
