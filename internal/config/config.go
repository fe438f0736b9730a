// Package config reads settings from flags, the environment and a YAML file,
// in that order of precedence.
//
// Each setting is declared once, as a flag. Its variable and its key take their
// names from the flag and go through the same parser, so the three agree.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"reflect"
	"strings"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/pkg/inject"
)

const (
	envPrefix  = "NRI_NVIDIA_DRIVER_"
	configFlag = "config"
	// nriConfigDir is where containerd keeps the configs of plugins that it starts.
	nriConfigDir = "/etc/nri/conf.d"
	// DefaultFile lets a service and the commands that are run beside it share their settings.
	DefaultFile = "/etc/nri-nvidia-driver.yaml"
	MaxFileSize = 256 << 10
)

type Config struct {
	Discover  discover.Options
	Policy    inject.Policy
	NRISocket string
	CRISocket string
	StateDir  string
	CDIDir    string

	NRIKeepConnected bool
	LoadModules      bool

	DevicePlugin bool
	Offer        offer.Settings
	KubeletDir   string

	RestartMissed bool
	RestartMaxAge time.Duration
	KubernetesAPI bool
	Kubeconfig    string

	NodeStatus, NodeLabels     bool
	StartupTaint, Installation string
	UsageMetrics               bool

	ReleaseAfter time.Duration
	Listen       string

	LogLevel, LogFormat, LogFile string

	file string
	// given has the values from flags and variables. It is nil if the rest came from what cannot be read again.
	given map[string][]string
	// Flags are to be parsed before Load.
	Flags *pflag.FlagSet
}

func New() *Config {
	c := &Config{Flags: pflag.NewFlagSet("", pflag.ContinueOnError)}
	f := c.Flags
	f.SortFlags = false
	f.Var(one(&c.file, "", "file", localPath), configFlag, "YAML file whose keys are the names of these flags, if not "+DefaultFile)
	f.Var(one(&c.Discover.HostRoot, "/", "dir", localPath), "host-root",
		"where the host's / is visible; other paths are host paths under it")
	f.Var(many(&c.Discover.DriverRoots, "dir", hostPath), "driver-root",
		"search here instead of the known layouts (repeatable)")
	f.Var(one(&c.Discover.AllowUntrustedDriver, false, "bool", boolean), "allow-untrusted-driver",
		"accept driver files that another user could alter")
	f.Var(one(&c.NRISocket, api.DefaultSocketPath, "file", hostPath), "nri-socket", "the runtime's NRI socket")
	f.Var(one(&c.NRIKeepConnected, false, "bool", boolean), "nri-keep-connected",
		"ask the runtime not to drop us for a slow answer; only where a liveness probe restarts us")
	f.Var(one(&c.CRISocket, "", "file", hostPath), "cri-socket", "the runtime's CRI socket, if it is in no usual place")
	f.Var(one(&c.StateDir, layout.StateDir, "dir", hostPath), "state-dir",
		"where the driver and the hook are published")
	f.Var(one(&c.CDIDir, "/var/run/cdi", "dir", hostPath), "cdi-dir", "where CDI specs are written")
	f.Var(many(&c.Policy.TrustedNamespaces, "name", namespace), "trusted-namespace",
		"namespace whose containers may ask for any device (repeatable)")
	f.Var(many(&c.Policy.SharedGPUNamespaces, "pattern", namespacePattern), "shared-gpu-namespace",
		"namespaces in which NVIDIA_VISIBLE_DEVICES alone grants GPUs, past any quota; * and ? match (repeatable)")
	f.Var(many(&c.Policy.RuntimeClassNamespaces, "pattern", namespacePattern), "runtime-class-namespace",
		"the same, but only for pods that name the RuntimeClass nvidia (repeatable)")
	f.Var(many(&c.Policy.ServedHandlers, "name", handler), "serve-handler",
		"runtime handler that is plain runc on this node, such as nvidia (repeatable)")
	f.Var(many(&c.Policy.AllowedClasses, "class", oneOf(discover.Classes()...)), "allow-device-class",
		fmt.Sprintf("device class that containers which were allotted a GPU may ask for, of %v (repeatable)", discover.Classes()))
	f.Var(one(&c.DevicePlugin, false, "bool", boolean), "device-plugin", "offer the node's GPUs to the kubelet as nvidia.com/gpu")
	f.Var(many(&c.Offer.Replicas, "rule", rule(offer.MaxReplicas)), "gpu-replicas",
		"how many pods may share a card: NUMBER, CARD=NUMBER, node/NODE=NUMBER or node/NODE/CARD=NUMBER (repeatable)")
	f.Var(many(&c.Offer.ReplicaMemory, "rule", rule(offer.MaxMemory)), "gpu-replica-memory",
		"the MiB that a container may use of a card that it shares, in the same forms (repeatable)")
	f.Var(one(&c.Offer.MIG, offer.Mixed, "strategy", oneOf(offer.Mixed, offer.Single)), "mig-strategy",
		"offer MIG devices by profile, as nvidia.com/mig-1g.5gb, or with single as nvidia.com/gpu")
	f.Var(one(&c.Offer.NodeName, "", "name", anyText), "node-name", "this node's name, if it is not its host name")
	f.Var(one(&c.KubeletDir, "", "dir", hostPath), "kubelet-dir", "the kubelet's --root-dir, if it is in no usual place")
	f.Var(one(&c.LoadModules, true, "bool", boolean), "load-modules",
		"have the host's modprobe load a kernel module that a container needs, unless it was unloaded")
	f.Var(one(&c.Discover.NVML, discover.NVMLAuto, "mode", nvmlMode), "nvml",
		"whether to ask NVML: on, off, or auto, which is on except in a confidential machine")
	f.Var(one(&c.Discover.NVMLTimeout, probe.DefaultTimeout, "duration", duration), "nvml-timeout",
		"how long NVML may take for one GPU; it grows with their number and after a timeout")
	f.Var(one(&c.ReleaseAfter, time.Minute, "duration", duration), "release-after",
		"how long a published driver outlives its module")
	f.Var(one(&c.RestartMissed, false, "bool", boolean), "restart-missed",
		"kill a young container that was allotted a GPU and has no driver, if the kubelet will restart it; needs --kubernetes-api")
	f.Var(one(&c.RestartMaxAge, 10*time.Minute, "duration", duration), "restart-max-age",
		"the age from which a missed container is only reported")
	f.Var(one(&c.KubernetesAPI, false, "bool", boolean), "kubernetes-api",
		"write Events on pods, and read their restart policy")
	f.Var(one(&c.Kubeconfig, "", "file", localPath), "kubeconfig",
		"use the Kubernetes API with this file, instead of a pod's service account")
	f.Var(one(&c.NodeStatus, false, "bool", boolean), "node-status", "keep the GPUReady condition on this Node; on with the Kubernetes API, unless it is given")
	f.Var(one(&c.NodeLabels, false, "bool", boolean), "node-labels",
		"label this Node as NVIDIA's feature discovery does; on with --node-status and --device-plugin, unless it is given")
	f.Var(one(&c.StartupTaint, "", "key", taintKey), "startup-taint", "remove the taint with this key from this Node once it can run GPU pods")
	f.Var(one(&c.Installation, "", "name", anyText), "installation", "the name under which Nodes are written, and that cleanup-nodes goes by")
	f.Var(one(&c.UsageMetrics, false, "bool", boolean), "usage-metrics",
		"measure the GPUs' use, memory, temperature and power for the metrics and for status")
	f.Var(one(&c.Listen, "", "address", address), "listen", "serve /healthz, /readyz and /metrics here, such as :9402")
	f.Var(one(&c.LogLevel, "info", "level", oneOf("debug", "info", "warn", "warning", "error")), "log-level",
		"debug, info, warn or error")
	f.Var(one(&c.LogFormat, "text", "format", oneOf("text", "json")), "log-format", "text or json")
	f.Var(one(&c.LogFile, "", "file", localPath), "log-file", "append the log here instead of standard error")
	f.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() == "bool" {
			flag.NoOptDefVal = "true"
		}
	})
	return c
}

// Load fills what no flag has set from the environment, and then from the file.
func (c *Config) Load(environ []string) error { return c.load(environ, c.readFile) }

// Reread returns the settings with the config file as it is now.
func (c *Config) Reread() (*Config, error) {
	if c.given == nil {
		return c, nil
	}
	now := c.WithoutFile()
	return now, now.Load(nil)
}

// WithoutFile returns what the flags and variables alone have set.
func (c *Config) WithoutFile() *Config {
	bare := New()
	for key, values := range c.given {
		for _, value := range values {
			// It has passed before.
			_ = bare.Flags.Set(key, value)
		}
	}
	return bare
}

// DiffersOnlyInPolicy reports whether all other settings are the same.
func (c *Config) DiffersOnlyInPolicy(other *Config) bool {
	same := *other
	same.Policy, same.Flags, same.given = c.Policy, c.Flags, c.given
	return reflect.DeepEqual(*c, same)
}

// FromRuntime reads the config that containerd hands to a plugin that it starts
// itself. That is the file in its plugin_config_path, wherever that is.
func FromRuntime(text string, environ []string) (*Config, error) {
	c := New()
	return c, c.load(environ, func() (string, []byte, error) {
		return "the config file in the runtime's plugin_config_path", []byte(text), nil
	})
}

// load calls read only after the environment, which may name the file.
func (c *Config) load(environ []string, read func() (source string, content []byte, err error)) error {
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		key, ours := strings.CutPrefix(name, envPrefix)
		// The kubelet adds such variables for any Service that is named after us.
		if !ours || strings.Contains(name, "_SERVICE_") || strings.Contains(name, "_PORT") {
			continue
		}
		if err := c.set(strings.ToLower(strings.ReplaceAll(key, "_", "-")), value); err != nil {
			return fmt.Errorf("environment variable %s: %w", name, err)
		}
	}
	source, content, err := read()
	if err := cmp.Or(err, c.loadYAML(content)); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	c.imply()
	return c.checkTogether()
}

// set checks the values of one setting, and applies them unless a source of
// higher precedence has. Blank values count as not given.
func (c *Config) set(key string, values ...string) error {
	flag := c.Flags.Lookup(key)
	if flag == nil {
		return errors.New("no such setting; the settings are the global flags in nri-nvidia-driver --help")
	}
	if flag.Changed {
		// A throwaway flag checks the values and applies nothing.
		flag = New().Flags.Lookup(key)
	}
	if !flag.Value.(*setting).isList && len(values) > 1 {
		return errors.New("takes one value, not a list")
	}
	for _, value := range values {
		if strings.TrimSpace(value) == "" {
			continue
		}
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("bad value %.100q: %w", value, err)
		}
		flag.Changed = true
	}
	return nil
}

// readFile returns no content if there is no config file.
func (c *Config) readFile() (source string, content []byte, err error) {
	c.given = map[string][]string{}
	c.Flags.VisitAll(func(flag *pflag.Flag) { c.given[flag.Name] = flag.Value.(*setting).given })
	name := cmp.Or(c.file, findFile())
	if name == "" {
		return "", nil, nil
	}
	source = fmt.Sprintf("config file %q", name)
	file, err := os.Open(name)
	if err != nil {
		return source, nil, fmt.Errorf("%w; correct --config, which is not under --host-root", errors.Unwrap(err))
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeDevice) != 0 {
		c.given = nil
	}
	content, err = io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	return source, content, err
}

// findFile follows NRI's convention first, as containerd passes no flags or
// variables to a plugin that it starts itself.
func findFile() string {
	files := []string{DefaultFile}
	if name := os.Getenv(api.PluginNameEnvVar); name != "" {
		indexed := os.Getenv(api.PluginIdxEnvVar) + "-" + name
		files = []string{path.Join(nriConfigDir, indexed+".conf"), path.Join(nriConfigDir, name+".conf"), DefaultFile}
	}
	for _, file := range files {
		if _, err := os.Stat(file); err == nil {
			return file
		}
	}
	return ""
}

func (c *Config) loadYAML(content []byte) error {
	if len(content) > MaxFileSize {
		return fmt.Errorf("it is over the limit of %d bytes; check that it is the right file", MaxFileSize)
	}
	seen := map[string]bool{}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		// Nodes keep line numbers, and expand no aliases.
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w; write one \"key: value\" on each line, as UTF-8 and indented with spaces, "+
				"and quote a value that starts with *", err)
		}
		top := document.Content[0]
		if top.Kind != yaml.MappingNode && top.Tag != "!!null" {
			return fmt.Errorf("line %d: write one \"key: value\" on each line", top.Line)
		}
		for i := 0; i+1 < len(top.Content); i += 2 {
			key := top.Content[i]
			values, err := scalars(top.Content[i+1])
			switch {
			case seen[key.Value]:
				err = errors.New("given twice; keep one, with a list for several values")
			case key.Value == configFlag:
				err = errors.New("a config file cannot name another; remove the key")
			case err == nil:
				err = c.set(key.Value, values...)
			}
			if err != nil {
				return fmt.Errorf("line %d: key %.100q: %w", key.Line, key.Value, err)
			}
			seen[key.Value] = true
		}
	}
}

// scalars returns the text of a value or of a flat list.
func scalars(node *yaml.Node) ([]string, error) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return nil, errors.New("give a plain value or a flat list, with no nesting or aliases")
		}
		if item.Tag != "!!null" {
			values = append(values, item.Value)
		}
	}
	return values, nil
}
