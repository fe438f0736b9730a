package node

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Modprobe stands in for the host's program that loads the simulated module. It waits for the test to answer.
type Modprobe struct {
	node     *Node
	answered int
}

const (
	modprobeCalls  = "/run/modprobe-calls"
	modprobeAnswer = "/run/modprobe-answer"
)

// InstallModprobe puts that program at a path, with the shell that it needs.
func (n *Node) InstallModprobe(program string) *Modprobe {
	n.Change(func() {
		n.Copy(Tools+"/roots/image/usr/bin/sh", "/opt/sh")
		n.Write(program, "#!/opt/sh\necho \"${0##*/} $*\" >>"+modprobeCalls+"\nread -r failure <"+modprobeAnswer+"\necho \"$failure\"\ntest -z \"$failure\"\n")
		n.Must(os.Chmod(program, 0o755))
	})
	n.Write(modprobeCalls, "")
	if !Exists(modprobeAnswer) {
		n.Must(unix.Mkfifo(modprobeAnswer, 0o600))
	}
	return &Modprobe{node: n}
}

// Calls returns each command line so far.
func (m *Modprobe) Calls() []string {
	return strings.FieldsFunc(m.node.Read(modprobeCalls), func(r rune) bool { return r == '\n' })
}

// Answer waits for the next call, which must be this one. That ends as soon as work has, and fails if work returns a message.
func (m *Modprobe) Answer(call string, work func() (failure string)) {
	m.node.Helper()
	m.node.Eventually(call, func() bool { return len(m.Calls()) > m.answered })
	if got := strings.TrimSpace(m.Calls()[m.answered]); got != call {
		m.node.Fatalf("the host was asked for %q, want %q", got, call)
	}
	m.answered++
	m.node.Must(os.WriteFile(modprobeAnswer, []byte(work()+"\n"), 0))
}
