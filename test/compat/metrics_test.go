//go:build node

package compat

import (
	"regexp"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

// Queries select by the values of the other labels, so those are compared too.
var freeLabel = regexp.MustCompile(`\b(version|le)="[^"]*"`)

// series returns the type of each metric, and the name and labels of each sample.
func (d daemon) series() facts {
	page, _ := d.fetch("/metrics")
	found := facts{}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "# TYPE ") {
			found[strings.TrimSpace(line)] = true
		} else if end := strings.LastIndex(line, " "); end > 0 && line[0] != '#' {
			found[freeLabel.ReplaceAllString(line[:end], "$1")] = true
		}
	}
	return found
}

func TestMetrics(t *testing.T) {
	eachReleaseOnANode(t, func(t *testing.T, n *node.Node, release checkout) {
		// An alert on a first failure needs its series from the start, so that is a stage of its own.
		stages := []func(){
			func() {},
			func() {
				n.Run(node.Workload("nvidia-smi")).OK(node.UUID(0))
				n.Run(node.Container{Script: "true"}).OK()
				n.Run(node.Validator("true").WithEnv("NVIDIA_VISIBLE_DEVICES=99")).Fails()
			},
		}
		n.Background(node.Validator(""))

		old := start(n, release, firstAddress)
		n.AwaitMetric("missed_containers 1")
		var released []facts
		for _, stage := range stages {
			stage()
			released = append(released, old.series())
		}
		old.stop(n)
		n.Command(release.plugin(), "cleanup").OK()

		current := start(n, today(), firstAddress)
		for i, stage := range stages {
			stage()
			awaitKept(t, n, "metrics", released[i], current.series)
		}
	})
}
