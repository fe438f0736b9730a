package inject

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/dotted"
	"nri-nvidia-driver/pkg/discover"
)

// maxRequirementSize bounds all NVIDIA_REQUIRE_* values together. A CUDA image's is about 2 KiB.
const maxRequirementSize = 64 << 10

// facts are what conditions test, by key. An empty one is unknown.
type facts struct{ cuda, driver, arch, brand string }

// checkRequirements evaluates the NVIDIA_REQUIRE_* variables for each GPU.
func checkRequirements(env map[string]string, driver *discover.Driver, gpus []*discover.GPU) error {
	if disabled, _ := strconv.ParseBool(env["NVIDIA_DISABLE_REQUIRE"]); disabled {
		return nil
	}
	var cases []facts
	for _, gpu := range gpus {
		if f := (facts{driver.CUDAVersion, driver.Version, gpu.Arch, gpu.Brand}); !slices.Contains(cases, f) {
			cases = append(cases, f)
		}
	}
	if len(cases) == 0 {
		cases = []facts{{cuda: driver.CUDAVersion, driver: driver.Version}}
	}
	size := 0
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !strings.HasPrefix(name, "NVIDIA_REQUIRE_") || strings.HasPrefix(name, "NVIDIA_REQUIRE_JETPACK") {
			continue
		}
		if size += len(env[name]); size > maxRequirementSize {
			return &discover.Error{
				Cause: fmt.Sprintf("its NVIDIA_REQUIRE_* variables are over the limit of %d bytes", maxRequirementSize),
				Fix:   "shorten them or set NVIDIA_DISABLE_REQUIRE=true",
			}
		}
		for _, f := range cases {
			if !f.satisfy(env[name]) {
				return &discover.Error{
					Cause: fmt.Sprintf("%.64q requires %.100q, but the node has driver %s, CUDA %q, arch %q and brand %q",
						name, env[name], f.driver, f.cuda, f.arch, f.brand),
					Fix: "upgrade the driver, use an older image, or set NVIDIA_DISABLE_REQUIRE=true",
				}
			}
		}
	}
	return nil
}

// satisfy evaluates alternatives, split by spaces, of terms joined by commas.
func (f facts) satisfy(expression string) bool {
	alternatives := strings.Fields(expression)
	return len(alternatives) == 0 || slices.ContainsFunc(alternatives, func(terms string) bool {
		return !slices.ContainsFunc(strings.Split(terms, ","), f.contradict)
	})
}

// contradict reports whether a term is known to be false. What we cannot read
// or do not know refuses no container.
func (f facts) contradict(term string) bool {
	split := strings.IndexAny(term, "=!<>")
	if split < 0 {
		return false
	}
	key, wanted := strings.ToLower(term[:split]), strings.TrimLeft(term[split:], "=!<>")
	operator := term[split : len(term)-len(wanted)]
	var have string
	switch key {
	case "cuda":
		have = f.cuda
	case "driver":
		have = f.driver
	case "arch":
		have = f.arch
	case "brand":
		same := strings.EqualFold(f.brand, wanted)
		return f.brand != "" && (operator == "=" && !same || operator == "!=" && same)
	}
	if !dotted.Valid(have) || !dotted.Valid(wanted) {
		return false
	}
	switch order := dotted.Compare(have, wanted); operator {
	case "=":
		return order != 0
	case "!=":
		return order == 0
	case "<":
		return order >= 0
	case "<=":
		return order > 0
	case ">":
		return order <= 0
	case ">=":
		return order < 0
	}
	return false
}
