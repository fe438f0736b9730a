package hook

// The subcommands of nvidia-cdi-hook that arrange a driver's files. The specs
// that call them mount each file by itself.

import (
	"errors"
	"flag"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/ldcache"
)

func createSymlinks(flags *flag.FlagSet) func(*container) error {
	links := repeated(flags, "link")
	return func(c *container) error {
		for _, pair := range *links {
			target, link, _ := strings.Cut(pair, "::")
			if target == "" || link == "" {
				return fmt.Errorf("--link %q is not TARGET::LINK", pair)
			}
			root, name, done := c.writable(link)
			err := root.Symlink(target, name)
			done()
			if err := unlessOnVolume(link, err); err != nil {
				return err
			}
		}
		return nil
	}
}

func enableCUDACompat(flags *flag.FlagSet) func(*container) error {
	hostDriver := flags.String("host-driver-version", "", "")
	hostCUDA := flags.String("host-cuda-version", "", "")
	dir := flags.String("cuda-compat-container-root", defaultCompatDir, "")
	return func(c *container) error {
		if !c.compatHelps(*dir, *hostDriver, *hostCUDA, false) {
			return c.overLimit
		}
		// update-ldcache runs next and puts this directory first.
		return required(compatConf, c.root.WriteFile(compatConf, []byte(*dir+"\n"), 0o644))
	}
}

func updateLDCache(flags *flag.FlagSet) func(*container) error {
	folders := repeated(flags, "folder")
	flags.String("ldconfig-path", "", "") // we run no ldconfig
	return func(c *container) error {
		var dirs []string
		var libraries []ldcache.Entry
		if compat := strings.TrimSpace(string(c.read(compatConf, maxConfLength))); compat != "" {
			dirs, libraries = []string{compat}, c.compatEntries(compat, func(bare string) bool { return bare == "libcuda.so" })
		}
		for _, folder := range *folders {
			if folder = path.Clean("/" + folder); slices.Contains(dirs, folder) {
				continue
			}
			mounted, err := c.linkMounted(folder)
			if err != nil {
				return err
			}
			dirs, libraries = append(dirs, folder), append(libraries, mounted...)
		}
		return c.updateLoader(c.planLoader(dirs, libraries))
	}
}

// linkMounted gives each library that is mounted in a folder its SONAME link.
// Being mounted is what tells the host's driver from one in the image.
func (c *container) linkMounted(folder string) ([]ldcache.Entry, error) {
	var libraries []ldcache.Entry
	for _, entry := range c.list(folder) {
		file := path.Join(folder, entry.Name())
		if !entry.Type().IsRegular() || !isLibraryName(entry.Name()) {
			continue
		}
		if _, err := c.root.Lstat(file); !errors.Is(err, unix.EXDEV) {
			continue
		}
		elf, ok := readLibrary(c.withVolumes, file, c.machine.WithCompanion()...)
		if !ok {
			continue
		}
		soname, flags := elf.SONAME, ldcache.Flags(elf.Machine)
		link := path.Join(folder, soname)
		if link != file {
			if err := unlessOnVolume(link, c.root.Symlink(entry.Name(), link)); err != nil {
				return nil, err
			}
		}
		libraries = append(libraries, ldcache.Entry{Name: soname, Path: link, Flags: flags})
		if stem, _, versioned := strings.Cut(soname, ".so."); versioned {
			if development := path.Join(folder, stem+".so"); c.withVolumes.Has(development, unix.S_IFREG) {
				libraries = append(libraries, ldcache.Entry{Name: stem + ".so", Path: development, Flags: flags})
			}
		}
	}
	return libraries, nil
}
