// Package docs holds the manual's claims to the tests.
package docs

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/test/fixture/roottest"
)

func read(t *testing.T, pattern string) string {
	files, err := filepath.Glob(pattern)
	roottest.Must(t, err)
	var all strings.Builder
	for _, file := range files {
		content, err := os.ReadFile(file)
		roottest.Must(t, err)
		all.Write(content)
	}
	return all.String()
}

// everyTestsRuntime is what a test runs on unless its command names another.
const everyTestsRuntime = "containerd 2.2"

var (
	// nodeTests matches a command that runs the tests of one package on a node.
	nodeTests = regexp.MustCompile(`(?m)^(?:TEST_(CONTAINERD|CRIO)=(\S+) )?GOFLAGS=.* go test .*?(?:-(run|skip) '(.*)' )?\./test/(\w+)$`)
	testName  = regexp.MustCompile(`(?m)^func (Test\w+)\(t `)
)

// A run is a test on a runtime.
type run struct{ test, runtime string }

func testsIn(t *testing.T, dir string) (names []string) {
	for _, m := range testName.FindAllStringSubmatch(read(t, "../"+dir+"/*_test.go"), -1) {
		names = append(names, m[1])
	}
	return names
}

// selected counts the commands of a make target that run each test. A test
// that -run and -skip divide by its subtests counts for the command that skips.
func selected(t *testing.T, target string) map[run]int {
	// Go repeats a test that has passed only if a file that it read has changed.
	_ = read(t, "../../Makefile") + read(t, "../../hack/*.mk")
	dryRun := exec.Command("make", "-n", "-C", "../..", target)
	dryRun.Env = append(os.Environ(), "MAKEFLAGS=")
	commands, err := dryRun.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", dryRun, err, commands)
	}
	counts := map[run]int{}
	for _, m := range nodeTests.FindAllStringSubmatch(string(commands), -1) {
		runtime := map[string]string{"": everyTestsRuntime, "CONTAINERD": "containerd " + m[2], "CRIO": "CRI-O"}[m[1]]
		skip, tests, named := m[3] == "skip", testsIn(t, m[5]), map[string]bool{}
		for pattern := range strings.SplitSeq(m[4], "|") {
			top, _, ofSubtest := strings.Cut(pattern, "/")
			matches := regexp.MustCompile(top).MatchString
			if !slices.ContainsFunc(tests, matches) {
				t.Errorf("the Makefile's %s matches no test in test/%s", pattern, m[5])
			}
			for _, test := range tests {
				named[test] = named[test] || matches(test) && !ofSubtest
			}
		}
		for _, test := range tests {
			if named[test] != skip {
				counts[run{test, runtime}]++
			}
		}
	}
	return counts
}

func TestEachTestIsInExactlyOneHalfOfTestAll(t *testing.T) {
	all, first, second := selected(t, "test-all"), selected(t, "test"), selected(t, "test-more")
	for _, dir := range []string{"e2e", "compat", "cluster", "release", "vm", "talosvm"} {
		for _, test := range testsIn(t, dir) {
			if r := (run{test, everyTestsRuntime}); all[r] != 1 || first[r]+second[r] != 1 {
				t.Errorf("%s runs %d times in test-all, %d in test and %d in test-more", test, all[r], first[r], second[r])
			}
		}
	}
}

func TestSupportTableSaysWhatTestAllRuns(t *testing.T) {
	counts := selected(t, "test-all")
	rows := table(t, "support.md", "Runtimes")
	for _, row := range rows[1:] {
		test := strings.Trim(row[len(row)-1], "` ")
		for i, cell := range row[1 : len(row)-1] {
			runtime := strings.TrimSpace(rows[0][i+1])
			// There is one CRI-O, so its commands name no version.
			if strings.HasPrefix(runtime, "CRI-O") {
				runtime = "CRI-O"
			}
			runs := counts[run{test, runtime}] > 0
			if strings.HasPrefix(cell, " works") != runs || strings.Contains(cell, "no test") == runs {
				t.Errorf("%s on %s says %q, and whether %q runs there is %t", row[0], runtime, cell, test, runs)
			}
		}
	}
}
