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

	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/pkg/discover"
)

type setting struct {
	kind, initial string
	isList        bool
	set           func(text string) error
	// given has the texts that make its value.
	given []string
}

func (s *setting) Type() string   { return s.kind }
func (s *setting) String() string { return s.initial }

func (s *setting) Set(text string) error {
	if !s.isList {
		s.given = nil
	}
	s.given = append(s.given, text)
	return s.set(text)
}

// one makes a flag with a single value.
func one[T comparable](target *T, initial T, kind string, parse func(string) (T, error)) *setting {
	*target = initial
	return &setting{kind: kind, initial: fmt.Sprint(initial), set: func(text string) (err error) {
		*target, err = parse(strings.TrimSpace(text))
		return err
	}}
}

// many makes a flag that may be repeated, or given values split by commas.
func many[T comparable](target *[]T, kind string, parse func(string) (T, error)) *setting {
	return &setting{kind: kind, isList: true, set: func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			if item = strings.TrimSpace(item); item == "" {
				continue
			}
			value, err := parse(item)
			if err != nil {
				return err
			}
			if !slices.Contains(*target, value) {
				*target = append(*target, value)
			}
		}
		return nil
	}}
}

func localPath(text string) (string, error) {
	if text == "" {
		return "", errors.New("give a path")
	}
	return path.Clean(text), nil
}

func anyText(text string) (string, error) { return text, nil }

func hostPath(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", errors.New("give an absolute path on the host, starting with /")
	}
	return path.Clean(text), nil
}

var (
	namespace        = label("", "give the exact name of a namespace: letters, digits and hyphens, with no wildcard")
	namespacePattern = label("*?", "give a namespace: up to 63 letters, digits and hyphens, with * for any text and ? for one character")
	handler          = label("", "give the exact handler of a RuntimeClass: letters, digits and hyphens, with no wildcard")
)

// label parses a DNS label, in which the given wildcards count as letters.
func label(wildcards, fix string) func(string) (string, error) {
	return func(text string) (string, error) {
		text = strings.ToLower(text)
		others := strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-"+wildcards)
		if others != "" || len(text) > 63 || strings.Trim(text, "-") != text {
			return "", errors.New(fix)
		}
		return text, nil
	}
}

var qualifiedName = regexp.MustCompile(`^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$`)

// kubernetesTaint matches those that its own controllers put and lift.
var kubernetesTaint = regexp.MustCompile(`^node(-role|\.cloudprovider)?\.kubernetes\.io/`)

func taintKey(text string) (string, error) {
	if text != "" && (!qualifiedName.MatchString(text) || kubernetesTaint.MatchString(text)) {
		return "", errors.New("give only the key of a taint of your own, such as example.com/gpu-not-ready, with no value or effect")
	}
	return text, nil
}

func rule(limit int) func(string) (offer.Rule, error) {
	return func(text string) (offer.Rule, error) { return offer.ParseRule(text, limit) }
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
