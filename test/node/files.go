package node

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Mkdir makes a directory and its parents.
func (n *Node) Mkdir(dir string) { n.Must(os.MkdirAll(dir, 0o755)) }

// Write makes a file and its parents.
func (n *Node) Write(file, content string) {
	n.Mkdir(filepath.Dir(file))
	n.Must(os.WriteFile(file, []byte(content), 0o644))
}

// Read returns a file's content.
func (n *Node) Append(name, content string) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	n.Must(err)
	defer file.Close()
	_, err = file.WriteString(content)
	n.Must(err)
}

func (n *Node) Read(file string) string {
	n.Helper()
	content, err := os.ReadFile(file)
	n.Must(err)
	return string(content)
}

// Link makes or replaces a link.
func (n *Node) Link(target, link string) {
	n.Mkdir(filepath.Dir(link))
	_ = os.Remove(link)
	n.Must(os.Symlink(target, link))
}

// Copy puts a new executable copy of a file in place, as a package manager does.
func (n *Node) Copy(source, target string) {
	n.Write(target+".new", n.Read(source))
	n.Must(os.Chmod(target+".new", 0o755))
	n.Must(os.Rename(target+".new", target))
}

// Mknod makes a character device.
func (n *Node) Mknod(file string, major, minor uint32, mode os.FileMode) {
	n.Mkdir(filepath.Dir(file))
	n.Must(unix.Mknod(file, unix.S_IFCHR, int(unix.Mkdev(major, minor))))
	n.Must(os.Chmod(file, mode))
}

// Glob returns the paths that match any of the patterns.
func (n *Node) Glob(patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, err := filepath.Glob(pattern)
		n.Must(err)
		paths = append(paths, matches...)
	}
	return paths
}

// Exists reports whether a path leads anywhere.
func Exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// Mount mounts a tmpfs.
func (n *Node) Mount(dir string, flags uintptr, options string) {
	n.Mkdir(dir)
	n.Must(unix.Mount("tmpfs", dir, "tmpfs", flags, "mode=755,"+options))
}

// Ldconfig makes the host's loader cache list some directories.
func (n *Node) Ldconfig(dirs ...string) {
	n.Change(func() { n.Command("/sbin/ldconfig", append([]string{"-X"}, dirs...)...).OK() })
}
