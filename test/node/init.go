package node

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/isolate"
)

// init is the node's first process: it builds the machine, starts the program
// proper, and reaps orphans until that ends.
func init() {
	if os.Getenv(stageVariable) != "init" {
		return
	}
	buildMachine(os.Getenv(repoVariable), os.Getenv(diskVariable))
	check(os.Setenv(stageVariable, "inside"))
	check(os.Setenv("PATH", "/usr/bin:/usr/sbin"))
	check(os.Unsetenv("TMPDIR"))
	check(isolate.Supervise())
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build the simulated node (make node builds its parts):", err)
		os.Exit(1)
	}
}

func mount(source, target, fstype string, flags uintptr, data string) {
	check(isolate.Mount(source, target, fstype, flags, data))
}

func buildMachine(repo, disk string) {
	check(isolate.Begin())
	root := filepath.Join(disk, "root")
	mount("tmpfs", root, "tmpfs", 0, "mode=755")
	check(os.CopyFS(root, os.DirFS(filepath.Join(repo, ".tools/roots/node"))))
	check(os.Chdir(root))
	check(os.Mkdir(filepath.Join(disk, "var"), 0o755))
	mount(filepath.Join(disk, "var"), "var", "", unix.MS_BIND, "")
	mount(repo, "."+Repo, "", unix.MS_BIND, "")
	mount("", "."+Repo, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	mount("tmpfs", "run", "tmpfs", unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
	mount("tmpfs", "tmp", "tmpfs", 0, "")
	check(os.Symlink("/run", "var/run"))
	// A user namespace may mount proc and sysfs only if an uncovered one exists.
	for _, prefix := range []string{"", "run/uncovered/"} {
		mount("proc", prefix+"proc", "proc", 0, "")
		mount("sysfs", prefix+"sys", "sysfs", 0, "")
	}
	for _, simulated := range []string{"dev", "proc/driver", "sys/module", "sys/bus"} {
		mount("tmpfs", simulated, "tmpfs", 0, "mode=755")
	}
	check(os.WriteFile("run/devices", nil, 0o644))
	mount("run/devices", "proc/devices", "", unix.MS_BIND, "")
	populateDev()
	check(isolate.MountCgroups("."))

	check(unix.PivotRoot(".", "."))
	check(unix.Unmount(".", unix.MNT_DETACH))
	check(os.Chdir("/"))
	for file, content := range map[string]string{
		"hosts": "127.0.0.1 localhost node\n", "resolv.conf": "", "hostname": "node\n",
		"passwd": "root:x:0:0::/var/root:\n", "machine-id": "0123456789abcdef0123456789abcdef\n",
	} {
		check(os.WriteFile("/etc/"+file, []byte(content), 0o644))
	}
	check(unix.Sethostname([]byte("node")))
	mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func populateDev() {
	for name, number := range map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}} {
		check(unix.Mknod("dev/"+name, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))))
		check(os.Chmod("dev/"+name, 0o666))
	}
	// The machine's own log would show none of the simulated module's lines.
	check(os.WriteFile("."+KernelLog, nil, 0o644))
	mount("tmpfs", "dev/shm", "tmpfs", 0, "")
	mount("devpts", "dev/pts", "devpts", 0, "newinstance")
}
