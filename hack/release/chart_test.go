package main

import (
	"bytes"
	"os"
	"testing"
)

func TestVersionMustServeAsATag(t *testing.T) {
	const chartFile = "deployments/helm/" + product + "/Chart.yaml"
	copied := t.TempDir()
	if err := os.CopyFS(copied+"/deployments", os.DirFS("../../deployments")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(copied)
	for version, usable := range map[string]bool{"1.2.3": true, "1.2.3-rc.1": true, "1.2.3+mine": false, "v1.2.3": false, "1.2": false} {
		for _, name := range []string{chartFile, "LICENSE"} {
			if err := os.WriteFile(name, []byte("version: &version "+version+"\r\nappVersion: *version\r\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		c, err := readChart()
		if (err == nil) != usable || (usable && !bytes.Contains(c.metadata, []byte(`"appVersion":"`+version+`"`))) {
			t.Errorf("%s gives %s, %v", version, c.metadata, err)
		}
	}
}
