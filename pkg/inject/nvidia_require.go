package inject

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/pkg/discover"
)

// maxRequirementSize bounds all NVIDIA_REQUIRE_* values together. A CUDA image's is about 2 KiB.
const maxRequirementSize = 64 << 10

// facts are the values that conditions test. An empty one is unknown.
type facts struct{ cuda, driver, arch, brand string }

// checkRequirements evaluates the NVIDIA_REQUIRE_* variables for each GPU, and returns
// one that is unmet. That is fatal only if it calls for a later major version of CUDA:
// within a major version, programs mostly run on an older driver.
func checkRequirements(env map[string]string, driver *discover.Driver, gpus []*discover.GPU) (fatal bool, unmet error) {
	if disabled, _ := strconv.ParseBool(env["NVIDIA_DISABLE_REQUIRE"]); disabled {
		return false, nil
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
		size += len(env[name])
		if size > maxRequirementSize {
			return true, &discover.Error{
				Cause: fmt.Sprintf("its NVIDIA_REQUIRE_* variables are over the limit of %d bytes", maxRequirementSize),
				Fix:   "shorten them or set NVIDIA_DISABLE_REQUIRE=true",
			}
		}
		for _, f := range cases {
			if f.satisfy(env[name]) {
				continue
			}
			cause := fmt.Sprintf("%.64q requires %.100q, but the node has driver %s, CUDA %q, arch %q and brand %q",
				name, env[name], f.driver, f.cuda, f.arch, f.brand)
			if f.needsLaterMajor(env[name]) {
				return true, &discover.Error{Cause: cause, Fix: "upgrade the driver, use an older image, or set NVIDIA_DISABLE_REQUIRE=true if the image has compat libraries for this driver"}
			}
			unmet = &discover.Error{Cause: cause, Fix: "if its programs fail, upgrade the driver or use an older image"}
		}
	}
	return false, unmet
}

// needsLaterMajor reports whether an expression names CUDA versions, and each is of a later major than the driver's.
func (f facts) needsLaterMajor(expression string) (later bool) {
	for term := range strings.FieldsFuncSeq(expression, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		key, operator, wanted := splitTerm(term)
		if key == "cuda" && slices.Contains([]string{"=", ">", ">="}, operator) && dotted.Valid(wanted) && dotted.Valid(f.cuda) {
			if dotted.Compare(dotted.Major(wanted), dotted.Major(f.cuda)) <= 0 {
				return false
			}
			later = true
		}
	}
	return later
}

func splitTerm(term string) (key, operator, value string) {
	split := strings.IndexAny(term, "=!<>")
	if split < 0 {
		return "", "", ""
	}
	value = strings.TrimLeft(term[split:], "=!<>")
	return strings.ToLower(term[:split]), term[split : len(term)-len(value)], value
}

// satisfy evaluates alternatives, split by spaces, of terms joined by commas.
func (f facts) satisfy(expression string) bool {
	alternatives := strings.Fields(expression)
	return len(alternatives) == 0 || slices.ContainsFunc(alternatives, func(terms string) bool {
		return !slices.ContainsFunc(strings.Split(terms, ","), f.contradict)
	})
}

// contradict reports whether a term is known to be false. A malformed term
// or an unknown fact refuses no container.
func (f facts) contradict(term string) bool {
	key, operator, wanted := splitTerm(term)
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
