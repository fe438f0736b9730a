package discover

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

const secondGPU = procDir + "/gpus/0000:07:00.0/information"

// readSettled reads the module until nothing that it was read from is too fresh to tell.
func readSettled(t *testing.T, host *Host) (module *Module) {
	for changed := true; changed; changed = host.Changed() {
		time.Sleep(10 * time.Millisecond)
		var err error
		module, err = host.Module()
		Must(t, err)
		host.Shares("/")
	}
	return module
}

func TestBlockedGPUIsLeftOutAndKeepsItsIndex(t *testing.T) {
	host := openHost(t, Options{ProcfsTimeout: 50 * time.Millisecond},
		hosttest.Module(), Files{secondGPU: information(1, "")})
	unblock, err := Block(host.options.HostRoot + hosttest.Information)
	Must(t, err)
	module := readSettled(t, host)
	if summary(module) != "1=/dev/nvidia1  0; " || !slices.Equal(module.Unreadable, []string{hosttest.Information}) {
		t.Errorf("got %q without %q", summary(module), module.Unreadable)
	}
	for unblock(); !host.Changed(); {
		time.Sleep(time.Millisecond)
	}
	if module := readSettled(t, host); len(module.GPUs) != 2 || module.Unreadable != nil {
		t.Errorf("then got %q without %q", summary(module), module.Unreadable)
	}
}

func TestGPUIsReadAgainOnlyForAReason(t *testing.T) {
	host := openHost(t, Options{}, hosttest.Module(),
		Files{secondGPU: information(1, ""), sysfsDir + "/refcnt": "0\n", "run/": ""})
	root := host.options.HostRoot
	readSettled(t, host)
	named, unnamed := WatchReads(t, root+hosttest.Information), WatchReads(t, root+secondGPU)
	if (Files{"run/unrelated": ""}).Write(t, root); host.Changed() {
		t.Error("an entry in /run counts as a change")
	}
	Files{"dev/unrelated": "", "proc/devices": "Character devices:\n400 nvidia-uvm\n"}.Write(t, root)
	if module := readSettled(t, host); named() || unnamed() || module.Control[1].Major != 400 {
		t.Errorf("a GPU was read again, or UVM was not: %+v", module.Control)
	}
	// Some program has opened the GPUs, so the driver may know more now.
	Files{sysfsDir + "/refcnt": "3\n"}.Write(t, root)
	if changed := host.Changed(); readSettled(t, host) == nil || !changed || named() || !unnamed() {
		t.Error("just the GPU without a UUID should have been read again")
	}
}

func TestFailedReadIsNotAnUnload(t *testing.T) {
	for _, file := range []string{sysfsDir + "/version", sysfsDir + "/initstate", "/proc/devices"} {
		host := openHost(t, Options{}, hosttest.Module(), Files{file: strings.Repeat(" ", 1<<20)})
		if _, err := host.Module(); err == nil || errors.Is(err, ErrNoModule) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestFileThatIsPassedOverCountsAsAChange(t *testing.T) {
	host := openHost(t, Options{}, hosttest.Install())
	before, err := host.Install(version)
	Must(t, err)
	time.Sleep(20 * time.Millisecond)
	Must(t, os.WriteFile(host.options.HostRoot+"/usr/lib64/libnvcuvid.so."+version, []byte("\x7fELF"), 0o644))
	after, err := host.Install(version)
	if err != nil || len(after.Libraries) != 2 || !after.Changed.After(before.Changed) {
		t.Errorf("got %+v, %v", after, err)
	}
}

func TestNVMLIsWithheldWhenOffOrConfidential(t *testing.T) {
	snp, tdx := Files{"sys/bus/platform/devices/sev-guest/": ""}, Files{"proc/cpuinfo": "flags\t: fpu tdx_guest avx\n"}
	for _, c := range []struct {
		mode  NVMLMode
		files Files
		want  string
	}{
		{"", Files{"proc/cpuinfo": "flags\t: sev sev_snp tdx_host_platform\n"}, ""},
		{NVMLOff, nil, "turned off"}, {"", snp, "confidential"}, {NVMLAuto, tdx, "confidential"}, {NVMLOn, tdx, ""},
	} {
		host := openHost(t, Options{NVML: c.mode}, c.files)
		if c.want == "" {
			Must(t, host.NVMLWithheld())
			continue
		}
		_, err := host.AskNVML(t.Context(), &Module{}, NVMLOptions{})
		WantError(t, err, c.want)
	}
	_, err := Open(Options{NVML: "never"})
	WantError(t, err, "auto, on or off")
}
