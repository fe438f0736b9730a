package main

import (
	"os/exec"
	"strings"
	"testing"
)

// Each package's initialisation is paid at every GPU container's start.
func TestHookImportsNothingHeavy(t *testing.T) {
	listed, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(listed), "internal/hook\n") {
		t.Fatalf("%v: %s", err, listed)
	}
	for name := range strings.FieldsSeq(string(listed)) {
		// Package presence brings mountinfo, which initialises nothing.
		if strings.HasPrefix(name, "github.com/moby/sys/mountinfo") {
			continue
		}
		if name == "net" || name == "runtime/cgo" || strings.HasPrefix(name, "github.com/") ||
			strings.Contains(name, "/pkg/") {
			t.Errorf("it imports %s", name)
		}
	}
}
