// Command talos merges parts of containerd's config with Talos's own rules, and prints the result.
// Its tests hold our extension and our patches to Talos's machinery.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"
	"github.com/siderolabs/talos/pkg/machinery/config/merge"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: talos CONF-DIR")
	}
	merged, err := mergeParts(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", merged)
}

// table is as untyped as Talos has it, which is what decides how values merge.
type table = map[string]any

func mergeParts(dir string) ([]byte, error) {
	parts, err := filepath.Glob(filepath.Join(dir, "*.part"))
	if err != nil {
		return nil, err
	}
	all := table{}
	for _, part := range parts {
		one := table{}
		content, err := os.ReadFile(part)
		if err == nil {
			err = toml.Unmarshal(content, &one)
		}
		if err == nil {
			err = merge.Merge(all, one)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", part, err)
		}
	}
	return toml.Marshal(all)
}
