package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/isolate"
	"nri-nvidia-driver/test/node"
)

// Each is several times what two cores need.
const (
	bootDeadline = 5 * time.Minute
	caseDeadline = 10 * time.Minute
)

// machine is QEMU, seen from outside.
type machine struct {
	// disk is a copy with no name, so it goes when this process does.
	disk *os.File
	// kernelFlags are added to the usual ones.
	kernelFlags string
	qemu        *exec.Cmd
	console     strings.Builder
	port        net.Conn
	replies     *json.Decoder
}

func newMachine(kernelFlags string) (*machine, error) {
	disk, err := os.CreateTemp("/var/tmp", "nri-nvidia-vm-")
	if err != nil {
		return nil, err
	}
	cp := exec.Command("cp", "--sparse=always", filepath.Join(node.FindRepo(), ".tools/vm-root/disk"), "/dev/stdout")
	cp.Stdout, cp.Stderr = disk, os.Stderr
	if err := errors.Join(os.Remove(disk.Name()), cp.Run()); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot copy the disk to /var/tmp: %w", err), disk.Close())
	}
	return &machine{disk: disk, kernelFlags: kernelFlags}, nil
}

func (m *machine) boot() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "port"), os.NewFile(uintptr(pair[1]), "port")
	defer ours.Close()
	m.qemu = exec.Command("qemu-system-x86_64", qemuArguments(program, m.kernelFlags)...)
	m.qemu.Dir, m.qemu.ExtraFiles = node.FindRepo(), []*os.File{theirs, m.disk}
	m.qemu.Stdout, m.qemu.Stderr, m.qemu.SysProcAttr = &m.console, &m.console, isolate.Attributes()
	if m.port, err = net.FileConn(ours); err == nil {
		err = m.qemu.Start()
	}
	theirs.Close()
	if err != nil {
		return fmt.Errorf("cannot start the emulated machine, which needs root and QEMU: %w", err)
	}
	m.replies = json.NewDecoder(m.port)
	_, err = m.await("boot", bootDeadline)
	return err
}

func qemuArguments(program, kernelFlags string) []string {
	// NVIDIA's module is not built for indirect branch tracking.
	const usualFlags = "console=ttyS0 quiet loglevel=3 ibt=off mitigations=off panic=-1 no_timer_check "
	share := func(tag, dir string) string {
		return "local,security_model=none,readonly=on,multidevs=remap,mount_tag=" + tag + ",path=" + strings.ReplaceAll(dir, ",", ",,")
	}
	return []string{
		"-nodefaults", "-no-reboot", "-display", "none", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "4G",
		"-kernel", ".tools/vm-kernel/vmlinuz", "-initrd", ".tools/vm-root/initramfs",
		"-append", usualFlags + kernelFlags + " systemd.setenv=TEST_VM_PROGRAM=/tests/" + filepath.Base(program),
		"-drive", "file=/dev/fd/4,format=raw,if=virtio,cache=unsafe",
		"-virtfs", share("repo", "."), "-virtfs", share("tests", filepath.Dir(program)),
		"-device", "secondary-vga,addr=" + gpuSlots[0], "-device", "secondary-vga,addr=" + gpuSlots[1],
		"-serial", "file:/dev/stdout",
		"-chardev", "socket,id=port,fd=3", "-device", "virtio-serial", "-device", "virtserialport,chardev=port,name=" + portName,
	}
}

// run runs the test program inside, and returns all that it printed.
func (m *machine) run(stage int, args []string) (string, error) {
	done, err := m.ask(request{Stage: stage, Args: args}, "end a case", caseDeadline)
	if err == nil && done.Error != "" {
		err = errors.New(done.Error)
	}
	return done.Output, err
}

// reboot starts a new QEMU on the same disk, as one that resets runs several times slower.
func (m *machine) reboot() error {
	if _, err := m.ask(request{Reboot: true}, "shut down", bootDeadline); !errors.Is(err, io.EOF) {
		return fmt.Errorf("QEMU has not ended: %w", err)
	}
	m.stop()
	return m.boot()
}

func (m *machine) ask(r request, what string, deadline time.Duration) (reply, error) {
	if err := json.NewEncoder(m.port).Encode(r); err != nil {
		return reply{}, err
	}
	return m.await(what, deadline)
}

func (m *machine) await(what string, deadline time.Duration) (r reply, err error) {
	if err = errors.Join(m.port.SetReadDeadline(time.Now().Add(deadline)), m.replies.Decode(&r)); err != nil {
		err = fmt.Errorf("the emulated machine did not %s, for which it has %s: %w", what, deadline, err)
	}
	return r, err
}

func (m *machine) stop() {
	if m.qemu != nil && m.qemu.Process != nil {
		_ = m.qemu.Process.Kill()
		_ = m.qemu.Wait()
		m.port.Close()
	}
}

// discard returns the end of what the console showed.
func (m *machine) discard() string {
	m.stop()
	m.disk.Close()
	console := m.console.String()
	return console[max(0, len(console)-8<<10):]
}
