package discover

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/test/fixture/elftest"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

const version = "580.95.05"

func lib(soname string, needed ...string) string {
	return string(elftest.Library{SONAME: soname, Needed: needed}.Bytes())
}

func libraries(dir, version string) Files {
	return Files{dir + "/libnvidia-ml.so." + version: lib(nvmlName), dir + "/libcuda.so." + version: lib(cudaName)}
}

func smi(dir, version string) Files {
	return Files{dir + "/nvidia-smi": string(elftest.Library{Text: version}.Bytes())}
}

func openHost(tb testing.TB, options Options, trees ...Files) *Host {
	options.HostRoot = New(tb, trees...)
	host, err := Open(options)
	Must(tb, err)
	tb.Cleanup(host.Close)
	return host
}

func find(t *testing.T, trees ...Files) *Install {
	t.Helper()
	install, err := openHost(t, Options{}, trees...).Install(version)
	Must(t, err)
	return install
}

func wantSources(t *testing.T, install *Install, smi, nvml string) {
	t.Helper()
	if install.SMI().Source != smi || install.NVML().Source != nvml+"/libnvidia-ml.so."+version {
		t.Errorf("got %+v and %+v", install.SMI(), install.NVML())
	}
}

func names(files []File) (names []string) {
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name, ".so."+version))
	}
	return names
}

func TestAbsoluteLinksResolveInsideTheHostRootAndLoopsEnd(t *testing.T) {
	wantSources(t, find(t, smi("opt/real", version), libraries("opt/libs", version), Files{
		"usr/bin/nvidia-smi": "-> /etc/alternatives/smi", "etc/alternatives/smi": "-> ../../../../opt/real/nvidia-smi",
		"usr/lib64": "-> /lib64", "lib64": "-> usr/lib64", "usr/lib/libcuda.so." + version: "-> libcuda.so." + version,
		// The libraries are found beside the file that this leads to.
		"usr/lib/libnvidia-ml.so.1": "-> /opt/libs/libnvidia-ml.so." + version,
	}), "/opt/real/nvidia-smi", "/opt/libs")
}

func TestLoadedModuleChoosesAmongVersionsOnDisk(t *testing.T) {
	wantSources(t, find(t, smi("usr/bin", "590.48.01"), libraries("usr/lib64", "590.48.01"), smi("usr/sbin", ""),
		smi("opt/bin", version), libraries("opt/nvidia/"+version+"/6.6/usr/lib64", version), Files{"opt/nvidia/current": "-> 590.48.01/6.6"},
	), "/opt/bin/nvidia-smi", "/opt/nvidia/"+version+"/6.6/usr/lib64")
}

func TestHostCacheIsOnlyAHint(t *testing.T) {
	cache := func(dir string) Files {
		return Files{"etc/ld.so.cache": string(ldcache.Marshal([]ldcache.Entry{{Name: nvmlName, Path: dir + "/" + nvmlName}}))}
	}
	wantSources(t, find(t, smi("bin", version), libraries("odd/place", version), cache("/odd/place")), "/bin/nvidia-smi", "/odd/place")
	for _, useless := range []Files{cache("/gone"), {"etc/ld.so.cache": "damaged"}} {
		wantSources(t, find(t, smi("bin", version), libraries("usr/local/glibc/usr/lib", version), useless), "/bin/nvidia-smi", "/usr/local/glibc/usr/lib")
	}
}

func TestLibrariesAreChosenBySuffixSONAMEAndDependency(t *testing.T) {
	install := find(t, smi("usr/bin", version), libraries("usr/lib64", version), Files{
		"usr/lib64/libnvidia-future.so." + version:      lib("libnvidia-future.so.7", "libnvidia-helper.so.2", "libnvidia-gpucomp.so."+version, "libc.so.6"),
		"usr/lib64/libnvidia-helper.so.2":               lib("libnvidia-helper.so.2"),
		"usr/lib64/vdpau/libvdpau_nvidia.so." + version: lib("libvdpau_nvidia.so.1"),
		"usr/lib64/libnvidia-egl-gbm.so.1.1.3":          lib("libnvidia-egl-gbm.so.1"),
		"usr/lib64/libnvidia-egl-gbm.so.1.1.20":         lib("libnvidia-egl-gbm.so.1"),
		"usr/lib64/libnvidia-egl-gbm.so.1":              "-> libnvidia-egl-gbm.so.1.1.3",
		"usr/lib64/libc.so.6":                           lib("libc.so.6"),
		"usr/lib64/libnvidia-container.so.1":            lib("libnvidia-container.so.1"),
		"usr/lib64/libEGL.so." + version:                lib("libEGL.so.1"),
		"usr/lib64/libnvidia-gtk3.so." + version:        lib(""),
		"usr/lib64/libdisguised.so." + version:          lib("libGL.so.1"),
		"usr/lib64/libnvidia-cut.so." + version:         lib("libnvidia-cut.so.1")[:200],
		"usr/lib64/libnvidia-32.so." + version:          strings.Replace(lib("libnvidia-32.so.1"), "ELF\x02", "ELF\x01", 1),
	})
	want := []string{"libcuda", "libnvidia-egl-gbm.so.1.1.20", "libnvidia-future", "libnvidia-helper.so.2", "libnvidia-ml", "libvdpau_nvidia"}
	if got := names(install.Libraries); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if future, _ := install.Library("libnvidia-future.so.7"); future.Source == "" {
		t.Error("the SONAME has no link")
	}
	if warnings := install.Warnings; len(warnings) != 2 || !strings.Contains(warnings[0], "needs libnvidia-gpucomp") || !strings.Contains(warnings[1], "libnvidia-cut") {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestManifestsFollowTheirLibrariesAndLoseHostPaths(t *testing.T) {
	install := find(t, smi("usr/bin", version), libraries("usr/lib64", version), Files{
		"usr/lib64/libGLX_nvidia.so." + version: lib("libGLX_nvidia.so.0"), "usr/lib64/libEGL_nvidia.so." + version: lib("libEGL_nvidia.so.0"),
		"usr/share/vulkan/icd.d/nvidia_icd." + elffile.Native().String() + ".json": `{"ICD": {"library_path" : "/usr/lib64/libGLX_nvidia.so.0"}}`,
		"usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json":                 "{}",
	})
	if got, want := names(install.Data), []string{"vulkan/icd.d/nvidia_icd.json", "glvnd/egl_vendor.d/10_nvidia.json"}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	if got := string(install.Data[0].Content); got != `{"ICD": {"library_path" : "libGLX_nvidia.so.0"}}` {
		t.Errorf("got %s", got)
	}
}

func TestLinkerNamesAreTheHostsAndThoseThatProgramsNeed(t *testing.T) {
	install := find(t, smi("usr/bin", version), libraries("usr/lib64", version), Files{
		"usr/lib64/libnvidia-fbc.so." + version: lib("libnvidia-fbc.so.1"), "usr/lib64/libnvidia-fbc.so": "-> libnvidia-fbc.so.1",
		"usr/lib64/libnvidia-cfg.so." + version: lib("libnvidia-cfg.so.1"), "usr/lib64/libnvidia-vulkan-producer.so." + version: lib(""),
	})
	for name, want := range map[string]bool{"libcuda.so": true, "libnvidia-fbc.so": true, "libnvidia-vulkan-producer.so": true, "libnvidia-cfg.so": false} {
		if _, got := install.Library(name); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestDesktopAnd32BitFilesOfEachDistribution(t *testing.T) {
	const nix = "nix/store/a-nvidia-x11-" + version + "-6.6"
	for name, dirs := range map[string]struct{ bin, lib, lib32, driver, glx string }{
		"Fedora": {"usr/bin", "usr/lib64", "usr/lib", "usr/lib64/xorg/modules/drivers", "usr/lib64/xorg/modules/extensions"},
		"Arch":   {"usr/bin", "usr/lib", "usr/lib32", "usr/lib/xorg/modules/drivers", "usr/lib/nvidia/xorg"},
		"Ubuntu": {"usr/bin", "usr/lib/x86_64-linux-gnu", "usr/lib/i386-linux-gnu", "usr/lib/x86_64-linux-gnu/nvidia/xorg", "usr/lib/x86_64-linux-gnu/nvidia/xorg"},
		"NixOS":  {nix + "-bin/origBin", nix + "/lib", nix + "-lib32/lib", nix + "-bin/lib/xorg/modules/drivers", nix + "-bin/lib/xorg/modules/extensions"},
	} {
		library := func(machine elffile.Machine, soname string) string {
			return string(elftest.Library{Machine: machine, SONAME: soname}.Bytes())
		}
		wide, glx := library(elffile.AMD64, ""), dirs.glx+"/libglxserver_nvidia.so."+version
		host := openHost(t, Options{}, Files{
			dirs.bin + "/nvidia-smi": wide, dirs.lib + "/libcuda.so." + version: library(elffile.AMD64, cudaName),
			dirs.lib + "/libnvidia-ml.so." + version: library(elffile.AMD64, nvmlName), dirs.lib32 + "/libcuda.so." + version: library(elffile.I386, cudaName),
			dirs.lib32 + "/libnvidia-ml.so.470.1": library(elffile.I386, nvmlName),
			dirs.driver + "/nvidia_drv.so":        wide, glx: wide, dirs.lib + "/nvidia/wine/nvngx.dll": "MZ",
		})
		host.machine = elffile.AMD64
		install, err := host.Install(version)
		Must(t, err)
		want := []string{"lib64/xorg/modules/drivers/nvidia_drv.so", "lib64/xorg/modules/extensions/libglxserver_nvidia", "share/X11/xorg.conf.d/nvidia-drm-outputclass.conf", "lib64/nvidia/wine/nvngx.dll"}
		if got := names(install.Desktop); !slices.Equal(got, want) || len(install.Warnings) > 0 {
			t.Errorf("%s: got %v and %q", name, got, install.Warnings)
		}
		if len(install.Libraries) != 2 || len(install.Libraries32) != 1 || install.Libraries32[0].Source != "/"+dirs.lib32+"/libcuda.so."+version {
			t.Errorf("%s: got %+v and %+v", name, install.Libraries, install.Libraries32)
		}
		// Nothing else tells the X driver's version.
		Must(t, os.Rename(host.options.HostRoot+"/"+glx, host.options.HostRoot+"/"+glx+"1"))
		if install, _ = host.Install(version); len(install.Desktop) != 1 {
			t.Errorf("%s: with another version's X modules, got %v", name, names(install.Desktop))
		}
	}
}

func TestEachWrongRootHasItsOwnHint(t *testing.T) {
	cuda := Files{"driver/lib/libcuda.so." + version: lib(cudaName)}
	for want, trees := range map[string][]Files{
		`"/driver" does not exist`:                          nil,
		`"/driver" is empty`:                                {{"driver/": ""}},
		`"/driver" holds files but no libnvidia-ml`:         {{"driver/lib/firmware/": ""}},
		`driver ` + version + ` is under "/var/lib/nvidia"`: {{"driver/": ""}, smi("var/lib/nvidia/bin", version), libraries("var/lib/nvidia/lib64", version)},
		`nvidia-smi is in "/driver/bin", but there is no libnvidia-ml.so.` + version + `, libcuda.so.` + version + ` in /driver`: {smi("driver/bin", version)},
		`files are 590.48.01 in /driver/lib; reboot`:                                     {libraries("driver/lib", "590.48.01")},
		`files are 550.120 in /driver/bin; reboot`:                                       {smi("driver/bin", "550.120")},
		`are in "/driver/lib", but there is no libnvidia-ml.so.` + version + `; install`: {cuda, {"driver/lib/libnvidia-ml.so.550.120": lib(nvmlName)}},
		`are in "/driver/lib", but there is no libnvidia-ml.so.` + version:               {cuda, {"driver/lib/" + nvmlName: lib(nvmlName)}},
		`files are 595.45.04 in /driver/lib; reboot`:                                     {cuda, libraries("driver/lib", "595.45.04")},
		`lacks libcuda.so.` + version + `, and "/driver/lib/libcuda.so.`:                 {libraries("driver/lib", version), {"driver/lib/libcuda.so." + version: ""}},
	} {
		_, err := openHost(t, Options{DriverRoots: []string{"/driver"}}, trees...).Install(version)
		WantError(t, err, want, "; ")
	}
}

func TestWhatAnotherUserCouldAlterIsRejected(t *testing.T) {
	for _, c := range []struct {
		path string
		mode os.FileMode
		want string
	}{
		{"/opt", 0o777, `"/opt" is writable by every user`},
		{"/opt/real", 0o775, `"/opt/real" is writable by group`},
		{"/opt/real/libcuda.so." + version, 0o666, "libcuda.so"},
		{"/opt", os.ModeSticky | 0o777, ""},
	} {
		host := openHost(t, Options{}, libraries("opt/real", version), Files{
			"usr/lib/libnvidia-ml.so." + version: "-> /opt/real/libnvidia-ml.so." + version,
		})
		Must(t, os.Chmod(host.options.HostRoot+c.path, c.mode))
		if _, err := host.Install(version); c.want == "" {
			Must(t, err)
		} else {
			WantError(t, err, c.want, "--allow-untrusted-driver")
		}
		host.options.AllowUntrustedDriver = true
		_, err := host.Install(version)
		Must(t, err)
	}
}

func TestOnlyNVMLIsNeeded(t *testing.T) {
	both, mps := libraries("usr/lib64", version), Files{"usr/bin/nvidia-cuda-mps-control": lib("")}
	for name, c := range map[string]struct {
		trees             []Files
		programs, warning string
	}{
		"no nvidia-smi":               {[]Files{both, mps}, "nvidia-cuda-mps-control", ""},
		"and an older library":        {[]Files{both, {"usr/lib64/libnvidia-ml.so.550.120": lib(nvmlName)}}, "", ""},
		"another driver's nvidia-smi": {[]Files{both, mps, smi("usr/bin", "550.120")}, "", `"/usr/bin/nvidia-smi" is of driver 550.120`},
		"half of nvidia-smi":          {[]Files{both, {"usr/bin/nvidia-smi": lib("")[:100]}}, "", `"/usr/bin/nvidia-smi" is no usable program`},
		"no libcuda":                  {[]Files{smi("usr/bin", version), {"usr/lib64/libnvidia-ml.so." + version: lib(nvmlName)}}, "nvidia-smi", ""},
	} {
		install := find(t, c.trees...)
		warnings := strings.Join(install.Warnings, "\n")
		if !install.Partial || strings.Join(names(install.Programs), " ") != c.programs || !strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
			t.Errorf("%s: got %+v", name, install)
		}
		// A script that walks the JSON's list must find one.
		if install.Programs == nil {
			t.Errorf("%s: the programs are null", name)
		}
	}
}

func TestProgramThatAnotherUserCouldAlterIsPassedOver(t *testing.T) {
	host := openHost(t, Options{}, smi("usr/bin", version), libraries("usr/lib", version))
	Must(t, os.Chmod(host.options.HostRoot+"/usr/bin", 0o757))
	install, err := host.Install(version)
	if err != nil || len(install.Programs) > 0 || !strings.Contains(fmt.Sprint(install.Warnings), `"/usr/bin" is writable by every user`) {
		t.Errorf("got %+v, %v", install, err)
	}
}

func TestLibrariesWithAVersionOfTheirOwnAreTakenAndAnotherDriversAreNot(t *testing.T) {
	install := find(t, smi("usr/bin", version), libraries("usr/lib64", version), Files{
		"usr/lib64/libnvidia-ngx-builtin-dlssd.so.310.9.0":   lib(""),
		"usr/lib64/libnvidia-ngx-builtin-dlssd.so.310.10.16": lib(""),
		"usr/lib64/libnvidia-future.so.2":                    lib("libnvidia-future.so.2", "libnvcuvid.so.1"),
		"usr/lib64/libnvcuvid.so.550.120":                    lib("libnvcuvid.so.1"),
		"usr/lib64/libnvcuvid.so.1":                          "-> libnvcuvid.so.550.120",
		"usr/lib64/libnvidia-encode.so.590.48.01":            lib("libnvidia-encode.so.1"),
		"usr/lib64/libnvidia-encode.so.1":                    "-> libnvidia-encode.so.590.48.01",
		"usr/lib64/libnvidia-encode.so":                      "-> libnvidia-encode.so.1",
	})
	want := []string{"libcuda", "libnvidia-future.so.2", "libnvidia-ml", "libnvidia-ngx-builtin-dlssd.so.310.10.16"}
	if got := names(install.Libraries); !slices.Equal(got, want) || len(install.Unknown) > 0 {
		t.Errorf("got %v, want %v; unknown are %v", got, want, install.Unknown)
	}
}

func TestVulkanManifestsNameTheLibraryThatTheHostHas(t *testing.T) {
	const glx, egl = "libGLX_nvidia.so.0", "libEGL_nvidia.so.0"
	for _, c := range []struct {
		has         []string
		named, want string
	}{
		{[]string{egl}, egl, egl}, {[]string{egl}, glx, egl}, {[]string{egl}, "", egl},
		{[]string{glx}, egl, glx}, {[]string{glx, egl}, egl, egl}, {[]string{glx, egl}, "", glx},
	} {
		files, want := Files{}, 1
		for _, soname := range c.has {
			files["usr/lib64/"+stem(soname)+".so."+version] = lib(soname)
		}
		if c.named != "" {
			files["etc/vulkan/icd.d/nvidia_icd.json"] = `{"ICD": {"library_path": "` + c.named + `"}}`
			files["etc/vulkan/implicit_layer.d/nvidia_layers.json"], want = `{"layer": {"library_path": "/usr/lib64/`+c.named+`"}}`, 2
		}
		data := slices.DeleteFunc(find(t, libraries("usr/lib64", version), files).Data, func(file File) bool {
			return !strings.HasPrefix(file.Name, "vulkan/") || !strings.Contains(string(file.Content), `"`+c.want+`"`)
		})
		if len(data) != want {
			t.Errorf("%+v: only %v name it", c, names(data))
		}
	}
}

func TestFileThatLooksLikeNVIDIAsAndThatNoRuleTakesIsAWarning(t *testing.T) {
	unknown := []string{
		"/usr/lib64/libnvcufuture.so.3", "/usr/lib64/libnvidia-future.so", "/usr/lib64/nvfuture.bin",
		"/usr/share/glvnd/egl_vendor.d/20_nvidia_future.json", "/usr/share/nvidia/nvlater.bin",
	}
	files := Files{"usr/lib64/libEGL_nvidia.so." + version: lib("libEGL_nvidia.so.0"), "usr/lib64/libnvidia-gone.so": "-> nowhere"}
	for _, name := range append([]string{
		"usr/lib64/libcudart.so.12", "usr/lib64/libnvme.so.1", "usr/lib64/libnvidia-container.so.1", "usr/lib64/nvidia_drv.so",
		"usr/lib64/libnvidia-compiler.so.525.60.13", "usr/share/nvidia/nvoptix.bin", "usr/share/nvidia/nvidia-ngx-conf.json",
		"usr/share/glvnd/egl_vendor.d/10_nvidia.json", "usr/share/glvnd/egl_vendor.d/99_nvidia.i686.json", "usr/share/glvnd/egl_vendor.d/50_mesa.json",
	}, unknown...) {
		files[name] = lib("")
	}
	driver, err := Find(t.Context(), Options{HostRoot: New(t, hosttest.Module(), hosttest.Install(), files), NVML: NVMLOff})
	Must(t, err)
	if !slices.Equal(driver.Unknown, unknown) || !strings.HasPrefix(driver.Warnings[0], unknown[0]+" looks like") {
		t.Errorf("got %q and %q", driver.Unknown, driver.Warnings)
	}
}

func BenchmarkInstall(b *testing.B) {
	for _, count := range []int{40, 400} {
		files := Files{}
		for i := range count {
			files[fmt.Sprint("usr/lib64/libnvidia-", i, ".so.", version)] = lib(fmt.Sprint("libnvidia-", i, ".so.1"))
		}
		host := openHost(b, Options{}, smi("usr/bin", version), libraries("usr/lib64", version), files)
		b.Run(fmt.Sprint("libraries=", count), func(b *testing.B) {
			for b.Loop() {
				host.seen.Reset()
				_, err := host.Install(version)
				Must(b, err)
			}
		})
	}
}
