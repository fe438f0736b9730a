package nodestatus

// The names and formats are those of NVIDIA's GPU feature discovery, so charts that select on them need neither
// that nor Node Feature Discovery. Left out are gpu.machine, gpu.mode, gpu.clique, mps.capable, vgpu.*, and a MIG
// device's engines, slices and multiprocessors.

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/pkg/discover"
)

const (
	domain         = "nvidia.com/"
	maxLabelLength = 63
)

// Labels describe a node's GPUs.
type Labels struct {
	Values map[string]string
	// Partial keeps those that were written before. To drop one while the driver is away would evict the DaemonSets that select on it.
	Partial bool
}

// families has the first compute capability of each, the newest first.
var families = [][2]string{
	{"13.0", "rubin"}, {"10.0", "blackwell"}, {"9.0", "hopper"}, {"8.9", "ada-lovelace"}, {"8.0", "ampere"},
	{"7.5", "turing"}, {"7.0", "volta"}, {"6.0", "pascal"}, {"5.0", "maxwell"}, {"3.0", "kepler"},
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_. -]`)

// Describe returns the labels of a node with NVIDIA hardware. module is nil unless its driver is served, and NVML has had its say.
// settings are nil unless we hand the GPUs out, and know how they are shared.
func Describe(module *discover.Module, settings *offer.Settings) *Labels {
	l := &Labels{Values: map[string]string{domain + "gpu.present": "true"}, Partial: true}
	if module == nil || len(module.GPUs) == 0 {
		return l
	}
	l.Partial = len(module.Unreadable) > 0 || slices.ContainsFunc(module.GPUs, func(gpu discover.GPU) bool {
		return gpu.Arch == "" || slices.ContainsFunc(gpu.MIG, func(mig discover.MIGDevice) bool { return mig.Profile == "" })
	})
	l.setVersions(module)
	l.describeCards(module.GPUs, len(module.Lost), settings)
	if settings != nil {
		l.set("mig.strategy", string(settings.MIG))
		l.describeMIG(module.GPUs, settings)
	}
	return l
}

func (l *Labels) set(name, value string) {
	value = strings.Join(strings.Fields(notInLabel.ReplaceAllString(value, "")), "-")
	l.Values[domain+name] = strings.Trim(value[:min(len(value), maxLabelLength)], "-_.")
}

func (l *Labels) setVersions(module *discover.Module) {
	parts := append(strings.Split(module.Version, "."), "", "")
	l.set("cuda.driver-version.full", module.Version)
	// Each has an older name too, which charts still use.
	for i, names := range [][2]string{{"major", "major"}, {"minor", "minor"}, {"revision", "rev"}} {
		l.set("cuda.driver-version."+names[0], parts[i])
		l.set("cuda.driver."+names[1], parts[i])
	}
	if major, minor, known := strings.Cut(module.CUDAVersion, "."); known {
		l.set("cuda.runtime-version.full", module.CUDAVersion)
		for _, prefix := range []string{"cuda.runtime-version.", "cuda.runtime."} {
			l.set(prefix+"major", major)
			l.set(prefix+"minor", minor)
		}
	}
}

// describeCards goes by one model, as a label has one value. It is that of the first GPU that is offered whole, if there is one.
func (l *Labels) describeCards(gpus []discover.GPU, lost int, settings *offer.Settings) {
	rank := func(gpu discover.GPU) int { return 2*number(gpu.Arch == "") + number(gpu.MIGMode) }
	card := slices.MinFunc(gpus, func(a, b discover.GPU) int { return cmp.Or(rank(a)-rank(b), a.Index-b.Index) })
	count, replicas := lost, 0
	for _, gpu := range gpus {
		// The kernel's name of a GPU that does not start may differ from NVML's of the others.
		count += number(gpu.Model == card.Model || (gpu.Fault != "" && gpu.Arch == "" && gpu.Model == "Unknown"))
	}
	if settings != nil && !card.MIGMode {
		replicas = settings.ReplicasOf(&card)
	}
	l.describeResource("gpu", card.Model, count, card.MemoryMiB, replicas, settings != nil)
	if major, minor, known := strings.Cut(card.Arch, "."); known {
		l.set("gpu.compute.major", major)
		l.set("gpu.compute.minor", minor)
		if i := slices.IndexFunc(families, func(family [2]string) bool { return dotted.Compare(card.Arch, family[0]) >= 0 }); i >= 0 {
			l.set("gpu.family", families[i][1])
		}
		l.set("mig.capable", strconv.FormatBool(slices.ContainsFunc(gpus, func(gpu discover.GPU) bool { return gpu.MIGCapable })))
	}
}

func (l *Labels) describeResource(name, product string, count, memoryMiB, replicas int, knowsSharing bool) {
	strategy := "none"
	if replicas > 1 {
		product, strategy = product+"-SHARED", "time-slicing"
	}
	l.set(name+".product", product)
	l.set(name+".count", strconv.Itoa(count))
	if memoryMiB > 0 {
		l.set(name+".memory", strconv.Itoa(memoryMiB))
	}
	if knowsSharing {
		l.set(name+".replicas", strconv.Itoa(replicas))
		l.set(name+".sharing-strategy", strategy)
	}
}

// describeMIG describes each profile's resource. Under the single strategy that replaces the cards', if all devices are alike.
func (l *Labels) describeMIG(gpus []discover.GPU, settings *offer.Settings) {
	type profile struct {
		card             *discover.GPU
		count, memoryMiB int
	}
	profiles := map[string]*profile{}
	for _, gpu := range gpus {
		for _, mig := range gpu.MIG {
			if name := strings.ReplaceAll(mig.Profile, "+", "."); name != "" {
				profiles[name] = cmp.Or(profiles[name], &profile{card: &gpu, memoryMiB: mig.MemoryMiB})
				profiles[name].count++
			}
		}
	}
	for name, p := range profiles {
		resource := "mig-" + name
		if settings.MIG == offer.Single {
			if resource = "gpu"; len(profiles) > 1 || slices.ContainsFunc(gpus, func(gpu discover.GPU) bool { return !gpu.MIGMode }) {
				return
			}
		}
		l.describeResource(resource, p.card.Model+"-MIG-"+name, p.count, p.memoryMiB, settings.ReplicasOf(p.card), true)
	}
}

func number(flag bool) int {
	if flag {
		return 1
	}
	return 0
}
