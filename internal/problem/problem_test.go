package problem

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestCauseAndFixSurviveWrapping(t *testing.T) {
	denied := Wrap(fmt.Errorf(`open "a; b": %w`, fs.ErrPermission), "run as root; or do not")
	for _, c := range []struct {
		err  error
		want Error
	}{
		{fs.ErrPermission, Error{Cause: "permission denied"}},
		{denied, Error{Cause: `open "a; b": permission denied`, Fix: "run as root; or do not"}},
		{Wrap(fmt.Errorf("state: %w", denied), "vaguer"), Error{Cause: `state: open "a; b": permission denied`, Fix: "run as root; or do not"}},
		{Wrap(Extend(fs.ErrPermission, "so we wait"), "fix"), Error{Cause: "permission denied, so we wait", Fix: "fix"}},
	} {
		if got := Of(c.err); got != c.want || c.err.Error() != c.want.Error() || !errors.Is(c.err, fs.ErrPermission) {
			t.Errorf("%q: got %#v, want %#v", c.err, got, c.want)
		}
	}
	if err := Wrap(nil, "fix"); err != nil {
		t.Errorf("got %v for no error", err)
	}
}
