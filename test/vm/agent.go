package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
)

// portName is the serial port between the tests outside and the agent inside.
const portName = "test-agent"

// request asks for a reboot, or for a run of the test program.
type request struct {
	Reboot bool
	Stage  int
	Args   []string
}

// reply ends a request. The agent also sends one after each boot.
type reply struct{ Output, Error string }

// serve is the agent. It gives each case a process of its own.
func serve() error {
	// It exits with 1 if any unit has failed, which is for the cases to find.
	_ = exec.Command("systemctl", "is-system-running", "--wait").Run()
	port, err := os.OpenFile("/dev/virtio-ports/"+portName, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer port.Close()
	requests, replies := json.NewDecoder(port), json.NewEncoder(port)
	for done := (reply{}); ; {
		var next request
		if err := replies.Encode(done); err != nil {
			return err
		}
		if err := requests.Decode(&next); err != nil {
			return err
		}
		if next.Reboot {
			return exec.Command("systemctl", "reboot").Run()
		}
		done = runCase(next)
	}
}

func runCase(r request) reply {
	program := exec.Command("/proc/self/exe", r.Args...)
	program.Env = append(os.Environ(), fmt.Sprint(stageVariable, "=", r.Stage))
	output, err := program.CombinedOutput()
	if err != nil {
		return reply{string(output), err.Error()}
	}
	return reply{Output: string(output)}
}
