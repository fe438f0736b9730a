package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"nri-nvidia-driver/test/node"
)

// exitAbsent is how a probe says that the machine lacks its software.
const exitAbsent = 77

// workload is a program that should work in a GPU container if it works on the host.
type workload struct {
	title string
	// argv has {} for the directory of the probes.
	argv []string
	// library is the part of the driver that it needs, if a driver may lack that.
	library string
	// optional is set if a machine may lack the software.
	optional bool
}

var workloads = []workload{
	{title: "nvidia-smi", argv: []string{"nvidia-smi"}},
	{title: "A CUDA kernel compiled from PTX", argv: []string{"{}/cuda-check"}},
	{title: "PyTorch", argv: []string{"python3", "{}/torch-check.py"}, optional: true},
	{title: "Triton", argv: []string{"python3", "{}/triton-check.py"}, optional: true},
	{title: "Vulkan", argv: []string{"{}/graphics-check", "vulkan"}, library: "libGLX_nvidia.so.0", optional: true},
	{title: "EGL", argv: []string{"{}/graphics-check", "egl"}, library: "libEGL_nvidia.so.0", optional: true},
}

func (w workload) command(root string) []string {
	argv := slices.Clone(w.argv)
	for i := range argv {
		argv[i] = strings.Replace(argv[i], "{}", root+"/probes", 1)
	}
	return argv
}

func (c *checker) tryWorkload(w workload) outcome {
	argv := w.command(c.bundle)
	isSMI := argv[0] == "nvidia-smi"
	if isSMI {
		argv[0] = c.hostSMI()
	}
	if w.optional && !c.mayHave(w, argv[0]) {
		return absent.because("%s", w.title)
	}
	host := c.onHost(argv...)
	switch {
	case w.optional && host.Code == exitAbsent:
		return absent.because("%s", w.title)
	case c.unserved != "":
		return notAllowed.because("%s\nOn the host it %s", c.unserved, describe(host))
	}
	container := c.Run(c.granted(w.command(inImage)...))
	if w.optional && (container.Code == exitAbsent || isNotFound(container)) {
		return notAllowed.because("It is on a file system that the image lacks, such as the driver's.\nOn the host it %s", describe(host))
	}
	result := compare(host, container)
	if isSMI && result.status == passed {
		return c.listsItsGPUAlone(result.detail)
	}
	return result
}

func (c *checker) mayHave(w workload, program string) bool {
	if _, err := exec.LookPath(program); err != nil {
		return false
	}
	if w.library == "" || c.driver == nil {
		return true
	}
	_, found := c.driver.Library(w.library)
	return found
}

func isNotFound(container node.Result) bool {
	return container.Code < 0 && strings.Contains(container.Output, "executable file not found")
}

// compare blames the machine only for a failure that it also has with no container.
// The runtime reads stdout and stderr apart, so a container's last line may be logged early.
func compare(host, container node.Result) outcome {
	switch {
	case container.Code == 0:
		return passed.because("%s", container.Output)
	case container.Code == host.Code && hasLine(container.Output, lastLines(host.Output, 1)):
		return notAllowed.because("It %s\nIt ends in the same way on the host, with no container.", describe(container))
	}
	return failed.because("In the container it %s\nOn the host it %s", describe(container), describe(host))
}

// hasLine finds an empty line only in empty output.
func hasLine(output, line string) bool {
	return output == line || line != "" && slices.Contains(strings.Split(output, "\n"), line)
}

func describe(result node.Result) string {
	return fmt.Sprintf("exits with %d, after:\n%s", result.Code, lastLines(result.Output, 25))
}

func (c *checker) listsItsGPUAlone(table string) outcome {
	listing := c.Run(c.granted("nvidia-smi", "-L")).OK().Output
	gpu := c.gpu()
	want := []string{gpu.UUID}
	if len(gpu.MIG) > 0 {
		want = append(want, gpu.MIG[0].UUID)
	}
	if !slices.Equal(uuidForm.FindAllString(listing, -1), want) {
		return failed.because("%sIt should list %s alone.", listing, want)
	}
	return passed.because("%s%s", table, listing)
}
