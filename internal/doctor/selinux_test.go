package doctor

import (
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/selinux"
)

func TestDenialsOfOurFilesAndOfTheHostsHaveTheirOwnFixes(t *testing.T) {
	denials := []denial{
		{use{path: "/state/usr"}, "u:r:tmpfs_t:s0", []string{"read"}},
		{use{path: "/state/usr/a", source: "/var/lib/a.so"}, "u:r:var_lib_t:s0", []string{"map", "execute"}},
		{use{path: "/state/usr/b", source: "/it's $HOME/b.so"}, "u:r:var_t:s0", []string{"read"}},
	}
	var checks []Check
	for _, c := range []struct {
		mode   selinux.Mode
		status Status
	}{{selinux.Permissive, OK}, {selinux.Enforcing, Fail}} {
		checks = system{relaxSELinux: "relax"}.judgeDenials(c.mode, "u:r:container_t:s0", denials)
		if len(checks) != 2 || checks[0].Status != c.status || checks[1].Status != c.status {
			t.Fatalf("%s: got %+v", c.mode, checks)
		}
	}
	for got, want := range map[string]string{
		checks[0].Detail: `container_t { read } on "/state/usr", which is labelled u:r:tmpfs_t:s0`,
		checks[0].Fix:    "label its files container_ro_file_t; failing that, relax",
		checks[1].Detail: `{ map execute } on "/var/lib/a.so", which is labelled u:r:var_lib_t:s0, and the use of 1 more`,
		checks[1].Fix:    "\nchcon " + string(selinux.Shared) + ` /var/lib/a.so '/it'\''s $HOME/b.so'`,
	} {
		if !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want it to end with %q", got, want)
		}
	}
}
