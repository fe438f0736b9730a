package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// component is one work that a release contains.
type component struct {
	name, version string
	// purl is its name for scanners.
	purl string
	// remark is said with its licences.
	remark   string
	licences []string
	// ownTerms names those of its licences that no scanner knows.
	ownTerms []string
}

// findComponents takes the modules from the programs themselves.
func findComponents(builds []build, toolchain string) ([]component, error) {
	versions, goVersion := map[string]string{}, ""
	for _, b := range builds {
		for name, program := range b.programs {
			info, err := buildinfo.Read(bytes.NewReader(program.content))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			goVersion = strings.TrimPrefix(info.GoVersion, "go")
			for _, module := range info.Deps {
				versions[module.Path] = module.Version
			}
		}
	}
	listed, err := goOutput(append([]string{"list", "-m", "-f", "{{.Path}} {{.Dir}}"}, slices.Sorted(maps.Keys(versions))...)...)
	if err != nil {
		return nil, err
	}
	var components []component
	for line := range strings.SplitSeq(listed, "\n") {
		module, dir, _ := strings.Cut(line, " ")
		c, err := moduleComponent(module, versions[module], dir)
		if err != nil {
			return nil, err
		}
		components = append(components, c)
	}
	standard, err := standardLibrary(goVersion)
	if err != nil {
		return nil, err
	}
	libc, err := glibc(builds[0].Arch.sysroot(toolchain))
	return append(components, standard, libc), err
}

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)(\.md|\.txt|\.libyaml)?$`)

func moduleComponent(module, version, dir string) (component, error) {
	c := component{name: module, version: version, purl: "pkg:golang/" + module + "@" + version}
	var files []string
	// Code that a module has taken over keeps its own licence, in a directory below.
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == "testdata" {
			return fs.SkipDir
		}
		if err == nil && !entry.IsDir() && licenceName.MatchString(entry.Name()) {
			files = append(files, name)
		}
		return err
	})
	if err != nil {
		return c, err
	}
	if len(files) == 0 {
		return c, fmt.Errorf("the module %s has no licence file in %s; find its terms, and add that name to licenceName", module, dir)
	}
	if c.licences, err = readTexts(files...); err == nil && module == "github.com/NVIDIA/go-nvml" {
		err = c.addNVMLNotice(dir)
	}
	return c, err
}

// addNVMLNotice is required of all who compile NVML's header.
func (c *component) addNVMLNotice(dir string) error {
	header, err := os.ReadFile(filepath.Join(dir, "pkg/nvml/nvml.h"))
	if err != nil {
		return err
	}
	notice := regexp.MustCompile(`(?s)/\*\s+\* Copyright.*?\*/`).Find(header)
	if notice == nil {
		return fmt.Errorf("nvml.h in %s no longer starts with its notice; find its terms", dir)
	}
	c.licences, c.ownTerms = append(c.licences, string(notice)), []string{"NVIDIA's notice in nvml.h"}
	return nil
}

func standardLibrary(version string) (component, error) {
	c := component{name: "stdlib", version: version, purl: "pkg:golang/stdlib@" + version, remark: "Go's runtime and standard library."}
	root, err := goOutput("env", "GOROOT")
	if err == nil {
		c.licences, err = readTexts(filepath.Join(root, "LICENSE"), filepath.Join(root, "PATENTS"))
	}
	return c, err
}

// glibcBuild is the package that the toolchain's sysroots are made of. It changes with their pin in hack/release.mk.
const glibcBuild = "2.28-236.el8_9.13"

func glibc(sysroot string) (c component, err error) {
	c = component{
		name: "glibc", version: glibcBuild, purl: "pkg:rpm/almalinux/glibc@" + glibcBuild + "?distro=almalinux-8.9",
		remark: "The image has its shared libraries, and the programs its start-up code.\n" +
			"Its source is glibc-" + glibcBuild + ".src.rpm, in BaseOS under https://repo.almalinux.org/vault/8.9/",
	}
	dir := filepath.Join(sysroot, "usr/share/licenses/glibc")
	c.licences, err = readTexts(filepath.Join(dir, "COPYING.LIB"), filepath.Join(dir, "LICENSES"))
	return c, err
}

func readTexts(files ...string) (texts []string, err error) {
	for _, name := range files {
		content, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		texts = append(texts, string(content))
	}
	return texts, nil
}

func goOutput(args ...string) (string, error) {
	command := exec.Command("go", args...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	return strings.TrimSpace(string(output)), err
}
