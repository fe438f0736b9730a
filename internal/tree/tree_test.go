package tree

import (
	"os"
	"strings"
	"testing"
)

// Users' charts and scripts name these, so the manual must keep naming them too.
func TestManualHasThePathsThatOthersSee(t *testing.T) {
	var manual strings.Builder
	for _, page := range []string{"reference", "containers"} {
		text, err := os.ReadFile("../../docs/" + page + ".md")
		if err != nil {
			t.Fatal(err)
		}
		manual.Write(text)
	}
	for _, path := range []string{ContainerDir, OperatorRoot + "/usr", "/" + Generations + "/"} {
		if !strings.Contains(manual.String(), path) {
			t.Errorf("the manual lacks %s", path)
		}
	}
}
