package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/test/fixture/roottest"
)

func TestManualStaysShort(t *testing.T) {
	const limit = 13_000
	if words := len(strings.Fields(read(t, "../../README.md") + read(t, "../../docs/*.md"))); words > limit {
		t.Errorf("the README and docs/ have %d words, and may have %d", words, limit)
	}
}

var (
	fencedBlock  = regexp.MustCompile("(?s)```.*?```")
	headingLine  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN_ -]`)
	relativeLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
)

func prose(t *testing.T, page string) string { return fencedBlock.ReplaceAllString(read(t, page), "") }

// anchors returns those that GitHub makes of a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	for _, m := range headingLine.FindAllStringSubmatch(prose(t, page), -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}

func TestRelativeLinksResolve(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	roottest.Must(t, err)
	for _, page := range append(pages, "../../README.md", "../../CHANGELOG.md") {
		for _, m := range relativeLink.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := page, m[2]
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, m[1])
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s links to %s#%s, which is no heading", page, m[1], anchor)
			}
		}
	}
}
