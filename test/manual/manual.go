// Package manual lets tests run the commands that the docs show.
package manual

import (
	"fmt"
	"strings"
)

// Block returns the first fenced block of a page that has some text.
func Block(page, text string) (string, error) {
	for i, part := range strings.Split(page, "```") {
		if _, body, _ := strings.Cut(part, "\n"); i%2 == 1 && strings.Contains(body, text) {
			return body, nil
		}
	}
	return "", fmt.Errorf("the manual has no block with %q", text)
}
