//go:build node

package compat

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	commandList = regexp.MustCompile(`(?m)^[\w ]*Commands:\n((?:  .*\n)+)`)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:-(\w), )?--([\w-]+)\S*( \w+)?  +(.*?)(?: \(default (.*)\))?$`)
	word        = regexp.MustCompile(`[\w:/.-]+`)
)

type flag struct {
	command                         []string
	name, shorthand, usage, initial string
	takesValue, global              bool
}

// flags reads the help of a command and of all below it.
func flags(t *testing.T, c checkout, command ...string) (found []flag) {
	help := output(t, c, c.plugin(), append(command, "--help")...)
	_, inherited, _ := strings.Cut(help, "Global Flags:")
	for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
		found = append(found, flag{command, m[2], m[1], m[4], m[5], m[3] != "", strings.Contains(inherited, m[0])})
	}
	for _, list := range commandList.FindAllStringSubmatch(help, -1) {
		for line := range strings.Lines(list[1]) {
			found = append(found, flags(t, c, slices.Concat(command, strings.Fields(line)[:1])...)...)
		}
	}
	return found
}

// Every command has --help, so a lost command shows as a lost flag.
func TestCommandsAndFlags(t *testing.T) {
	describe := func(t *testing.T, c checkout) facts {
		found := facts{}
		for _, f := range flags(t, c) {
			name := fmt.Sprintf("%v --%s", f.command, f.name)
			found[fmt.Sprintf("%s, takes a value: %t, default: %q", name, f.takesValue, f.initial)] = true
			if f.shorthand != "" {
				found[name+" is also -"+f.shorthand] = true
			}
		}
		return found
	}
	eachRelease(t, func(t *testing.T, release checkout) {
		requireKept(t, "flags", describe(t, release), describe(t, today()))
	})
}

// trial gives one value to a flag in one way, and reports whether the program takes it.
type trial func(c checkout, value string) bool

func trials(t *testing.T, f flag, dir string) map[string]trial {
	run := func(c checkout, env []string, args ...string) bool {
		command := exec.Command(c.plugin(), args...)
		command.Dir, command.Env = dir, append([]string{}, env...)
		return command.Run() == nil
	}
	if !f.global {
		// With --help the flags are parsed, and nothing is done to this machine.
		return map[string]trial{"flag": func(c checkout, value string) bool {
			return run(c, nil, slices.Concat(f.command, []string{"--" + f.name + "=" + value, "--help"})...)
		}}
	}
	key := func(format string) trial {
		return func(c checkout, value string) bool {
			write(t, filepath.Join(dir, "config"), fmt.Sprintf(format, f.name, value))
			return run(c, nil, "version", "--config", "config")
		}
	}
	variable := "NRI_NVIDIA_DRIVER_" + strings.ToUpper(strings.ReplaceAll(f.name, "-", "_"))
	return map[string]trial{
		"flag":     func(c checkout, value string) bool { return run(c, nil, "version", "--"+f.name+"="+value) },
		"variable": func(c checkout, value string) bool { return run(c, []string{variable + "=" + value}, "version") },
		"key":      key("%s: %q\n"),
		"list":     key("%s: [%[2]q, %[2]q]\n"),
	}
}

func TestValuesAsFlagVariableAndKey(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, release checkout) {
		t.Parallel()
		dir := t.TempDir()
		file := filepath.Join(dir, "empty")
		write(t, file, "")
		ways := facts{}
		for _, f := range flags(t, release) {
			// Those of the top command come again as the global flags of version.
			if len(f.command) == 0 || f.name == "help" || f.global && f.command[0] != "version" {
				continue
			}
			// A flag's usage names its choices.
			values := append(word.FindAllString(f.usage+" "+f.initial, -1), file, file+","+file, "true", "false", "5s", "?")
			attempts := trials(t, f, dir)
			var good, bad []string
			for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
				if attempts["flag"](release, value) {
					good = append(good, value)
				} else {
					bad = append(bad, value)
				}
			}
			if len(good) == 0 {
				t.Errorf("the release takes none of %q for --%s; add a value that it does", values, f.name)
			}
			for way, takes := range attempts {
				for _, value := range good {
					if takes(today(), value) {
						ways[way] = true
					} else if takes(release, value) {
						t.Errorf("%v: %s as a %s no longer takes %q", f.command, f.name, way, value)
					}
				}
				// One that is only ignored would take anything.
				if len(bad) > 0 && !slices.ContainsFunc(bad, func(v string) bool { return !takes(today(), v) }) {
					t.Errorf("%v: %s as a %s is not read: it takes %q", f.command, f.name, way, bad)
				}
			}
		}
		if all := trials(t, flag{global: true}, dir); len(ways) != len(all) {
			t.Errorf("of %v, only these were taken:\n%s", slices.Collect(maps.Keys(all)), ways)
		}
	})
}
