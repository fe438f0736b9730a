package main

// The steps that need no container.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/node"
)

// hostDeadline leaves a step the time to try a container too.
const hostDeadline = stepDeadline / 3

// onHost runs a program outside any container. Code is -1 if it could not start, or was killed.
func (c *checker) onHost(argv ...string) node.Result {
	ctx, cancel := context.WithTimeout(context.Background(), hostDeadline)
	defer cancel()
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Env, command.WaitDelay = c.hostEnv, time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := command.CombinedOutput()
	code := command.ProcessState.ExitCode()
	if code < 0 {
		output = fmt.Append(output, err)
	}
	return node.Result{Output: string(output), Code: code}
}

func (c *checker) discover() outcome {
	plugin := c.bundle + "/bin/nri-nvidia-driver"
	if version := c.onHost(plugin, "version"); version.Code != 0 {
		return notAllowed.because("The plugin does not run here. It needs the glibc of the machine that built it, or a later one.\n%s", version.Output)
	}
	root, err := rootfs.Open("/")
	if err != nil {
		return notAllowed.because("This kernel or sandbox lacks what the plugin needs: %v", err)
	}
	root.Close()
	if !node.Exists("/proc/driver/nvidia/version") && !node.Exists("/sys/module/nvidia/version") {
		return notAllowed.because("There are device nodes, but neither procfs nor sysfs shows the module, as in a sandbox such as gVisor.")
	}
	found := c.onHost(plugin, "discover", "--output", "json")
	if found.Code != 0 {
		return failed.because("%s", found.Output)
	}
	var driver discover.Driver
	c.Must(json.Unmarshal([]byte(found.Output), &driver))
	c.driver = &driver
	c.exposeDriver()
	if !driver.UVM {
		driver.Warnings = append(driver.Warnings, `nvidia_uvm is not loaded, so CUDA will fail. Run "modprobe nvidia_uvm", and this check again.`)
	}
	return passed.because("Driver %s (CUDA %s) under %s: nvidia-smi in %s, NVML in %s, %d libraries in all\n%s",
		driver.Version, cmp.Or(driver.CUDAVersion, "unknown"), driver.Root, cmp.Or(strings.TrimSuffix(driver.SMI().Source, "/nvidia-smi"), "no directory"),
		path.Dir(driver.NVML().Source), len(driver.Libraries), strings.Join(driver.Warnings, "\n"))
}

// exposeDriver adds the driver to the host's search paths, which on an immutable host may lack it.
func (c *checker) exposeDriver() {
	links := c.scratch + "/driver"
	for _, library := range c.driver.Libraries {
		for _, name := range append(library.Links, library.Name) {
			c.Link(library.Source, path.Join(links, name))
		}
	}
	c.hostEnv = append(c.hostEnv, "LD_LIBRARY_PATH="+strings.TrimPrefix(os.Getenv("LD_LIBRARY_PATH")+":"+links, ":"))
	variables := map[string]string{"nvidia_icd.json": "VK_ICD_FILENAMES", "10_nvidia.json": "__EGL_VENDOR_LIBRARY_FILENAMES"}
	for _, file := range c.driver.Data {
		if variable := variables[path.Base(file.Name)]; variable != "" && file.Source != "" {
			c.hostEnv = append(c.hostEnv, variable+"="+file.Source)
		}
	}
}

// hostSMI prefers the nvidia-smi that the machine's owner would run.
func (c *checker) hostSMI() string {
	if _, err := exec.LookPath("nvidia-smi"); errors.Is(err, exec.ErrNotFound) && c.driver != nil {
		return cmp.Or(c.driver.SMI().Source, "nvidia-smi")
	}
	return "nvidia-smi"
}

var uuidForm = regexp.MustCompile(`(GPU|MIG)-[[:xdigit:]-]{36}`)

func (c *checker) compareWithHost() outcome {
	smi := c.onHost(c.hostSMI(), "-L")
	c.listed = uuidForm.FindAllString(smi.Output, -1)
	detail := "nvidia-smi -L:\n" + smi.Output
	if c.driver == nil {
		return notAllowed.because("%s\nThere is no discovery to compare it with; see above.", strings.TrimSpace(detail))
	}
	detail += "Discovery:\n"
	var usable []string
	for _, gpu := range c.driver.GPUs {
		detail += fmt.Sprintln("GPU", gpu.Index, "at", gpu.BusID, gpu.Node.Path, gpu.Model, gpu.UUID, gpu.Fault)
		if gpu.Fault != "" {
			continue
		}
		usable = append(usable, gpu.UUID)
		for _, mig := range slices.SortedFunc(slices.Values(gpu.MIG), func(a, b discover.MIGDevice) int { return a.Index - b.Index }) {
			usable = append(usable, mig.UUID)
			detail += fmt.Sprintln("  MIG device", mig.Index, mig.UUID)
		}
	}
	switch {
	case smi.Code != 0 && len(c.listed) == 0 && len(usable) > 0:
		return notAllowed.because("%sThe host's own nvidia-smi fails.", detail)
	case !slices.Equal(usable, c.listed):
		return failed.because("%sThe usable devices differ, or their order does.", detail)
	case len(c.driver.GPUs) == 0:
		return notAllowed.because("%sThe module has no GPU.", detail)
	case len(usable) == 0:
		return notAllowed.because("%sNeither finds a GPU that works.", detail)
	case c.driver.CUDAVersion == "":
		return failed.because("%sNVML did not answer.", detail)
	}
	return passed.because("%s", detail)
}
