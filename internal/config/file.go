package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"go.yaml.in/yaml/v3"
)

const maxFileSize = 256 << 10

func (c *Config) loadFile() error {
	file, err := os.Open(c.file)
	if err != nil {
		return fmt.Errorf("%w; correct --config, which is not under --host-root", errors.Unwrap(err))
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return err
	}
	return c.loadYAML(content)
}

func (c *Config) loadYAML(content []byte) error {
	if len(content) > maxFileSize {
		return fmt.Errorf("it is over the limit of %d bytes; check that it is the right file", maxFileSize)
	}
	seen := map[string]bool{}
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		// Nodes keep line numbers, and expand no aliases.
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w; write one \"key: value\" on each line, as UTF-8 and indented with spaces, "+
				"and quote a value that starts with *", err)
		}
		top := document.Content[0]
		if top.Kind != yaml.MappingNode && top.Tag != "!!null" {
			return fmt.Errorf("line %d: write one \"key: value\" on each line", top.Line)
		}
		for i := 0; i+1 < len(top.Content); i += 2 {
			key := top.Content[i]
			values, err := scalars(top.Content[i+1])
			switch {
			case seen[key.Value]:
				err = errors.New("given twice; keep one, with a list for several values")
			case key.Value == configFlag:
				err = errors.New("a config file cannot name another; remove the key")
			case err == nil:
				err = c.set(key.Value, values...)
			}
			if err != nil {
				return fmt.Errorf("line %d: key %.100q: %w", key.Line, key.Value, err)
			}
			seen[key.Value] = true
		}
	}
}

// scalars returns the text of a value or of a flat list.
func scalars(node *yaml.Node) ([]string, error) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return nil, errors.New("give a plain value or a flat list, with no nesting or aliases")
		}
		if item.Tag != "!!null" {
			values = append(values, item.Value)
		}
	}
	return values, nil
}
