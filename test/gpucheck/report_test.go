package main

import (
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

func TestEveryStepIsTriedAndTheWorstDecides(t *testing.T) {
	var out strings.Builder
	r := &report{out: &out, deadline: time.Minute, counts: map[status]int{}}
	requireCode := func(want int) {
		t.Helper()
		if got := r.finish(); got != want {
			t.Errorf("exit code %d, want %d:\n%s", got, want, &out)
		}
	}
	r.step("works", failed, func() outcome { return passed.because("one\ntwo\n") })
	r.step("optional", failed, func() outcome { return absent.because("Triton") })
	requireCode(0)
	r.step("gives up", notAllowed, func() outcome { aborter{}.Fatalf("no %s", "cgroups"); return outcome{} })
	requireCode(exitNotAllowed)
	r.deadline = time.Millisecond
	r.step("hangs", notAllowed, func() outcome { <-t.Context().Done(); return outcome{} })
	requireCode(exitFailed)
	for _, want := range []string{"PASSED: works\n    one\n    two\n", "not tried: Triton.", "NOT ALLOWED: gives up\n    no cgroups\n", "FAILED: hangs"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
}

func TestMachineIsBlamedOnlyForTheSameFailure(t *testing.T) {
	works := node.Result{Output: "fine\n"}
	noDevice := node.Result{Output: "in /usr\nno device\n", Code: 1}
	for _, c := range []struct {
		host, container node.Result
		want            status
	}{
		{works, works, passed},
		{noDevice, works, passed},
		{works, noDevice, failed},
		{noDevice, node.Result{Output: "in /opt\nno device\n", Code: 1}, notAllowed},
		{noDevice, node.Result{Output: "no device\na warning, read late from stderr\n", Code: 1}, notAllowed},
		{noDevice, node.Result{Output: "no library\n", Code: 1}, failed},
		{node.Result{Code: 1}, node.Result{Output: "no library\n", Code: 1}, failed},
		{noDevice, node.Result{Output: "no device\n", Code: -1}, failed},
	} {
		if got := compare(c.host, c.container); got.status != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
