package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/discover"
)

const glxLibrary = "libGLX_nvidia.so.0"

// optionalFiles are those that a driver is served without, with what containers then lose.
var optionalFiles = []struct {
	check string
	// names must all be there.
	names []string
	// called stands for them in the finding, where they are several or a manifest.
	called, cost string
}{
	{"files", []string{"nvidia-smi"}, "", "containers have none, and the GPU Operator's validator will not pass"},
	{"files", []string{"libcuda.so.1"}, "", "CUDA will fail, and all that builds on it"},
	{"files", []string{"libnvidia-ptxjitcompiler.so.1"}, "", "CUDA programs fail if they bring PTX and no code for this very GPU"},
	{"files", []string{"libnvidia-nvvm.so.4"}, "", "CUDA's link-time optimisation and OpenCL's compiler will fail"},
	{"files", []string{"nvidia-cuda-mps-control"}, "", "GPUs cannot be shared through MPS"},
	{"files", []string{"libnvidia-opencl.so.1"}, "", "OpenCL finds no GPU"},
	{"files", []string{"nvidia_icd.json"}, "both libGLX_nvidia and libEGL_nvidia", "Vulkan finds no GPU"},
	{"files", []string{"libEGL_nvidia.so.0"}, "", "OpenGL without an X server (EGL) finds no GPU"},
	{"files", []string{glxLibrary}, "", "OpenGL on an X server (GLX) finds no GPU"},
	{"files", []string{"libnvoptix.so.1"}, "", "OptiX (Blender, Isaac Sim) will fail"},
	{"files", []string{"nvoptix.bin"}, "", "OptiX's denoiser will fail"},
	{"files", []string{"libnvidia-ngx.so.1"}, "", "DLSS will fail"},
	{"video", []string{"libnvcuvid.so.1", "libnvidia-encode.so.1"}, "the video libraries", "NVDEC and NVENC (ffmpeg, Jellyfin) will fail"},
}

// checkFiles covers the files of the loaded module's version.
func (e *exam) checkFiles() {
	install := e.outcome.Install
	switch {
	case install == nil && e.system.confined:
		e.fail("files", "no driver is published, and SELinux hides the host's files from pods", "fix what the other checks name")
		return
	case install == nil:
		e.explain("files", Fail, e.withDriverFix(e.outcome.Err))
		return
	case install.Partial && e.outcome.Generation == nil && time.Since(install.Changed) < plan.SettleTime(install):
		e.fail("files", "the driver lacks nvidia-smi or libcuda, and may still be being installed",
			fmt.Sprintf("wait until its files have not changed for %s; it is then served as it is", plan.SettleTime(install)))
		return
	}
	if e.system.confined || !e.explain("files", Warn, e.withDriverFix(e.outcome.Problems[plan.PartFiles])) {
		found := fmt.Sprintf("%d libraries (NVML in %s)", len(install.Libraries), path.Dir(install.NVML().Source))
		if smi := install.SMI().Source; smi != "" {
			found += fmt.Sprintf(" and nvidia-smi (in %s)", path.Dir(smi))
		}
		e.pass("files", found+" match the module")
	}
	for _, warning := range install.Warnings {
		e.warn("files", warning, cmp.Or(e.system.installDriver, "install the whole driver, owned by root")+", if a workload needs that file")
	}
	for _, warning := range install.DescribeUnknown() {
		e.warn("files", warning, "if a workload needs that file, mount it into the pod, and report it so that a later release takes it")
	}
	e.checkOptionalFiles(install)
}

func (e *exam) checkOptionalFiles(install *discover.Install) {
	files := slices.Concat(install.Programs, install.Libraries, install.Data)
	lacks := func(name string) bool {
		return !slices.ContainsFunc(files, func(file discover.File) bool {
			return path.Base(file.Name) == name || slices.Contains(file.Links, name)
		})
	}
	for _, optional := range optionalFiles {
		if !slices.ContainsFunc(optional.names, lacks) {
			continue
		}
		name, _, _ := strings.Cut(optional.names[0], ".so")
		switch detail := fmt.Sprintf("the host lacks %s, so %s", cmp.Or(optional.called, name), optional.cost); {
		case optional.check == "video":
			e.warn(optional.check, detail, e.system.installVideo)
		case optional.names[0] == glxLibrary && e.system.lacksGLX:
			e.pass(optional.check, detail+", as usual on this OS")
		default:
			e.warn(optional.check, detail, cmp.Or(e.system.installDriver, e.system.addFiles)+", if a workload needs it")
		}
	}
}

// withDriverFix keeps a fix that is about our own settings or limits.
func (e *exam) withDriverFix(err error) error {
	if len(e.cfg.Discover.DriverRoots) > 0 || rootfs.IsTransient(err) {
		return err
	}
	return withFix(err, e.system.installDriver)
}
