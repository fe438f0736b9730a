// Package cdihook has the subcommands of nvidia-cdi-hook, for CDI specs that mount each driver file by itself.
// disable-device-node-modification and update-application-profile are in package devices.
package cdihook

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/ldcache"
)

// CreateSymlinks is create-symlinks. Each pair is TARGET::LINK.
func CreateSymlinks(c *container.Container, pairs []string) error {
	for _, pair := range pairs {
		target, link, _ := strings.Cut(pair, "::")
		if target == "" || link == "" {
			return fmt.Errorf("--link %q is not TARGET::LINK", pair)
		}
		root, name, done := c.Writable(link)
		err := container.IgnoreOnVolume(link, root.Symlink(target, name))
		done()
		if err != nil {
			return err
		}
	}
	return nil
}

// Chmod is chmod. It skips paths that are missing or on a volume.
func Chmod(c *container.Container, octal string, unsafePaths []string) error {
	mode, err := strconv.ParseUint(octal, 8, 9)
	if err != nil {
		return fmt.Errorf("--mode %q is not an octal mode such as 755", octal)
	}
	for _, unsafePath := range unsafePaths {
		root, name, done := c.Writable(unsafePath)
		err := container.Chmod(root, name, uint32(mode))
		done()
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !container.IsOnVolume(err) && !container.IsBadPath(err) {
			return container.ExplainWrite(unsafePath, err)
		}
	}
	return nil
}

// EnableCUDACompat is enable-cuda-compat. update-ldcache runs next and puts the directory first.
func EnableCUDACompat(c *container.Container, dir, hostDriver, hostCUDA string) error {
	if hasConsumerGPU() || !ldso.New(c).CompatWins(dir, hostDriver, hostCUDA, false) {
		return c.OverLimit
	}
	return container.ExplainWrite(ldso.CompatConf, c.Image.WriteFile(ldso.CompatConf, []byte(dir+"\n"), 0o644))
}

// UpdateLDCache is update-ldcache.
func UpdateLDCache(c *container.Container, folders []string) error {
	loader := ldso.New(c)
	var dirs, fileNames []string
	var libraries []ldcache.Entry
	compat := strings.TrimSpace(string(c.Read(ldso.CompatConf, container.MaxPathLength)))
	if compat != "" {
		dirs, libraries = []string{compat}, loader.CompatEntries(compat, func(name string) bool { return name == "libcuda.so" })
	}
	for _, folder := range folders {
		folder = path.Clean("/" + folder)
		if slices.Contains(dirs, folder) {
			continue
		}
		mounted, names, err := linkMounted(c, folder)
		if err != nil {
			return err
		}
		dirs, fileNames, libraries = append(dirs, folder), append(fileNames, names...), append(libraries, mounted...)
	}
	return loader.Register(ldso.Mounted(c.Machine, compat, dirs, fileNames, libraries))
}

// linkMounted gives each library that is mounted in a folder its SONAME link.
// Being mounted is what tells the host's driver from one in the image.
func linkMounted(c *container.Container, folder string) (libraries []ldcache.Entry, fileNames []string, err error) {
	for _, entry := range c.List(folder) {
		file := path.Join(folder, entry.Name())
		if !entry.Type().IsRegular() || !ldso.IsLibraryName(entry.Name()) {
			continue
		}
		if _, err := c.Image.Lstat(file); !errors.Is(err, unix.EXDEV) {
			continue
		}
		elf, ok := ldso.ReadLibrary(c.WithVolumes, file, c.Machine.WithCompanion()...)
		if !ok {
			continue
		}
		soname, flags := elf.SONAME, ldcache.Flags(elf.Machine)
		link := path.Join(folder, soname)
		if link != file {
			if err := container.IgnoreOnVolume(link, c.Image.Symlink(entry.Name(), link)); err != nil {
				return nil, nil, err
			}
		}
		fileNames = append(fileNames, entry.Name())
		libraries = append(libraries, ldcache.Entry{Name: soname, Path: link, Flags: flags})
		if stem, _, versioned := strings.Cut(soname, ".so."); versioned {
			if development := path.Join(folder, stem+".so"); c.WithVolumes.Has(development, unix.S_IFREG) {
				libraries = append(libraries, ldcache.Entry{Name: stem + ".so", Path: development, Flags: flags})
			}
		}
	}
	return libraries, fileNames, nil
}
