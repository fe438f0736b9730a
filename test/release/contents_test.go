//go:build node

package release

import (
	"debug/buildinfo"
	"debug/elf"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/test/fixture/hosttest"
	"nri-nvidia-driver/test/fixture/roottest"
)

func (m machine) tarball(arch string) string {
	return m.unpack(dist+"nri-nvidia-driver-linux-"+arch+".tar.gz") + "/nri-nvidia-driver/"
}

func TestAnotherUserInAnUntidyCheckoutGetsTheSameBytes(t *testing.T) {
	test(t, func(m machine) {
		m.shell(`umask 077; mkdir other; cd other
			git -C "$REPO" ls-files -z --cached --others --exclude-standard | tar -C "$REPO" --null --ignore-failed-read -cT - | tar -xm --no-same-permissions
			for dir in $(find deployments -type d); do touch "$dir/.x.yaml" "$dir/x.yaml~" "$dir/x.conf"; done
			echo 'secret: x' >deployments/helm/nri-nvidia-driver/my-values.yaml
			mkdir .tools; ln -s "$REPO/.tools/toolchain" .tools/
			TZ=Asia/Tokyo SOURCE_DATE_EPOCH=5 unshare --user --map-user=65534 --map-group=65534 make -o "$PWD/.tools/toolchain/done" release
			cd dist; sha256sum --check --strict SHA256SUMS
			test "$(ls | wc -l)" = $(($(wc -l <SHA256SUMS) + 1))
			diff SHA256SUMS "$REPO/dist/SHA256SUMS"`).OK("nri-nvidia-driver-arm64.raw: OK")
	})
}

var shipped = regexp.MustCompile(`^((90-)?nri-nvidia-(driver|hook)|LICENSES\.txt|nri-nvidia-driver\.(cdx\.json|service)|manifest\.yaml|` +
	`10-nri-nvidia-driver\.(conf|part)|extension-release\.nri-nvidia-driver|bin|lib|lib64|ld-linux-.*|lib(c|dl|m|pthread|resolv|rt)\.so\.\d)$`)

func TestEachPackageHasTheSameProgramsTheNoticesAndNothingOfNVIDIAs(t *testing.T) {
	test(t, func(m machine) {
		for _, arch := range arches {
			tarball := m.tarball(arch)
			for _, root := range []string{
				path.Clean(tarball), m.unpack(dist + "nri-nvidia-driver-" + arch + ".raw"),
				m.image(dist+"nri-nvidia-driver.tar", arch).root, m.image(dist+"nri-nvidia-driver-talos.tar", arch).root,
			} {
				lacking := m.files(path.Clean(tarball))
				for _, file := range m.files(root) {
					name := strings.TrimPrefix(path.Base(file), "90-")
					if !shipped.MatchString(name) {
						t.Errorf("a package has %s", file)
					}
					if slices.Contains(lacking, name) && m.Read(root+"/"+file) == m.Read(tarball+name) {
						lacking = slices.DeleteFunc(lacking, func(other string) bool { return other == name })
					}
				}
				if len(lacking) > 0 {
					t.Errorf("the package with %q lacks %q", m.files(root), lacking)
				}
			}
		}
	})
}

func TestProgramsNeedNoMoreThanGlibc228(t *testing.T) {
	test(t, func(m machine) {
		for _, arch := range arches {
			for name, dynamic := range map[string]bool{"nri-nvidia-driver": true, "nri-nvidia-hook": false} {
				program, err := elf.Open(m.tarball(arch) + name)
				m.Must(err)
				symbols, _ := program.ImportedSymbols()
				for _, symbol := range symbols {
					if version, ok := strings.CutPrefix(symbol.Version, "GLIBC_"); ok && dotted.Compare(version, "2.28") > 0 {
						t.Errorf("%s for %s needs %+v", name, arch, symbol)
					}
				}
				runPath, _ := program.DynString(elf.DT_RUNPATH)
				oldRunPath, _ := program.DynString(elf.DT_RPATH)
				if len(runPath)+len(oldRunPath) > 0 || (len(symbols) > 0) != dynamic {
					t.Errorf("%s for %s imports %d symbols, from %q and %q", name, arch, len(symbols), runPath, oldRunPath)
				}
			}
		}
	})
}

func TestARM64ProgramsRunUnderQEMU(t *testing.T) {
	test(t, func(m machine) {
		root := m.image(dist+"nri-nvidia-driver.tar", "arm64").root
		emulated := `"$REPO/.tools/qemu/bin/qemu-execve-aarch64" -L "$1" "$1"/usr/bin/`
		m.shell(emulated+"nri-nvidia-driver version", root).OK("nri-nvidia-driver " + m.OwnVersion() + "\n")

		host := roottest.New(t, hosttest.Module())
		m.shell(`CC=aarch64-conda-linux-gnu-gcc "$REPO/test/sim/build-driver.sh" "$2" "$1/usr/local/lib"
			mkdir "$1/usr/local/bin"; mv "$1/usr/local/lib/nvidia-smi" "$1/usr/local/bin"`, host, hosttest.Version).OK()
		m.shell(emulated+`nri-nvidia-driver discover --nvml=off --allow-untrusted-driver --host-root "$2"`, root, host).
			OK("/usr/local/bin/nvidia-smi", hosttest.Version)

		m.Write(m.dir+"/config.json", `{"root": {"path": "`+host+`"}}`)
		m.shell(`echo "{\"bundle\": \"$PWD\"}" | `+emulated+"nri-nvidia-hook update-ldcache --folder /usr/local/lib", root).OK()
		m.Command("/sbin/ldconfig", "-p", "-C", host+"/etc/ld.so.cache").OK("libcuda.so.1 (libc6,AArch64)")
	}, "qemu")
}

type billOfMaterials struct {
	Metadata   struct{ Component billItem }
	Components []billItem
}

type billItem struct {
	Name, Version string
	Licenses      []struct{ License struct{ Name string } }
}

func TestSBOMAndLicencesCoverAllThatIsLinked(t *testing.T) {
	test(t, func(m machine) {
		bill, licences := decode[billOfMaterials](m, dist+"nri-nvidia-driver.cdx.json"), m.Read(dist+"LICENSES.txt")
		info, err := buildinfo.ReadFile(m.tarball("arm64") + "nri-nvidia-driver")
		m.Must(err)
		// The link to its debugging symbols names the package that it is from.
		libc := regexp.MustCompile(`\.so-([\w.-]+)\.aarch64\.debug`).FindStringSubmatch(m.Read(m.image(dist+"nri-nvidia-driver.tar", "arm64").root + "/lib/libc.so.6"))
		want := map[string]string{"nri-nvidia-driver": m.OwnVersion(), "stdlib": strings.TrimPrefix(info.GoVersion, "go"), "glibc": libc[1]}
		for _, module := range info.Deps {
			want[module.Path] = module.Version
		}
		items := append(bill.Components, bill.Metadata.Component)
		for name, version := range want {
			listed := slices.ContainsFunc(items, func(i billItem) bool { return i.Name == name && i.Version == version && len(i.Licenses) > 0 })
			if credited := strings.Contains(licences, "\n"+name+" "+version+"\n"); !listed || !credited {
				t.Errorf("%s %s: in the SBOM %t, in the licences %t", name, version, listed, credited)
			}
		}
		for _, text := range []string{"GNU LESSER GENERAL PUBLIC LICENSE", "U.S. Government End Users"} {
			if !strings.Contains(licences, text) {
				t.Errorf("the licences lack %q", text)
			}
		}
	})
}
