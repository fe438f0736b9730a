package config

import (
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/pkg/discover"
)

// single is a flag with one value.
type single[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
}

func one[T comparable](target *T, initial T, kind string, parse func(string) (T, error)) single[T] {
	*target = initial
	return single[T]{target, kind, parse}
}

func (s single[T]) Type() string   { return s.kind }
func (s single[T]) String() string { return fmt.Sprint(*s.target) }

func (s single[T]) Set(text string) (err error) {
	*s.target, err = s.parse(strings.TrimSpace(text))
	return err
}

// list is a flag that may be repeated, or given values split by commas.
type list[T ~string] struct {
	target *[]T
	kind   string
	parse  func(string) (T, error)
}

func many[T ~string](target *[]T, kind string, parse func(string) (T, error)) list[T] {
	return list[T]{target, kind, parse}
}

func (l list[T]) isList()        {}
func (l list[T]) Type() string   { return l.kind }
func (l list[T]) String() string { return strings.Trim(fmt.Sprint(*l.target), "[]") }

func (l list[T]) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		value, err := l.parse(item)
		if err != nil {
			return err
		}
		if !slices.Contains(*l.target, value) {
			*l.target = append(*l.target, value)
		}
	}
	return nil
}

func localPath(text string) (string, error) {
	if text == "" {
		return "", errors.New("give a path")
	}
	return path.Clean(text), nil
}

func hostPath(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", errors.New("give an absolute path on the host, starting with /")
	}
	return path.Clean(text), nil
}

// labelForm is that of namespaces and of runtime handlers.
var labelForm = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func namespace(text string) (string, error) {
	if text = strings.ToLower(text); !labelForm.MatchString(text) {
		return "", errors.New("give the exact name of a namespace: letters, digits and hyphens, with no wildcard")
	}
	return text, nil
}

func namespacePattern(text string) (string, error) {
	if text = strings.ToLower(text); !labelForm.MatchString(strings.NewReplacer("*", "x", "?", "x").Replace(text)) {
		return "", errors.New("give a namespace: up to 63 letters, digits and hyphens, with * for any text and ? for one character")
	}
	return text, nil
}

func handler(text string) (string, error) {
	if text = strings.ToLower(text); !labelForm.MatchString(text) {
		return "", errors.New("give the exact handler of a RuntimeClass: letters, digits and hyphens, with no wildcard")
	}
	return text, nil
}

func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("give one of %v", choices)
	}
}

func boolean(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("give true or false")
}

// nvmlMode also takes the words of boolean, since YAML tools turn on and off into true and false.
func nvmlMode(text string) (discover.NVMLMode, error) {
	if on, err := boolean(text); on {
		return discover.NVMLOn, nil
	} else if err == nil {
		return discover.NVMLOff, nil
	}
	return oneOf(discover.NVMLAuto, discover.NVMLOn, discover.NVMLOff)(text)
}

func duration(text string) (time.Duration, error) {
	value, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || value <= 0 {
		return 0, errors.New("give a positive time with its unit, such as 30s or 2m")
	}
	return value, nil
}

func address(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil {
		return "", errors.New("give HOST:PORT or :PORT, such as :9402")
	}
	return text, nil
}
