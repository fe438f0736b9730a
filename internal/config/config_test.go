package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"nri-nvidia-driver/test/fixture/roottest"
)

func load(t *testing.T, file string, environ []string, args ...string) (string, error) {
	c := New()
	if file != "" {
		args = append(args, "--config", roottest.New(t, roottest.Files{"c.yaml": file})+"/c.yaml")
	}
	err := c.Flags.Parse(args)
	if err == nil {
		err = c.Load(environ)
	}
	c.file, c.Flags, c.given = "", nil, nil
	return fmt.Sprintf("%+v", *c), err
}

var samples = map[string]string{
	"host-root": "/host", "driver-root": "/a,/b", "allow-untrusted-driver": "true", "nri-socket": "/s", "state-dir": "/state", "cdi-dir": "/cdi",
	"shared-gpu-namespace": "lab-*,team-?", "runtime-class-namespace": "media,lab-*", "load-modules": "false", "serve-handler": "nvidia,nvidia-cdi",
	"trusted-namespace": "one,two", "allow-device-class": "gds,imex", "nvml-timeout": "5s", "release-after": "2m", "listen": ":1",
	"log-level": "debug", "log-format": "json", "log-file": "/log", "nvml": "off",
	"nri-keep-connected": "true", "cri-socket": "/cri", "restart-missed": "true", "restart-max-age": "1m", "kubernetes-api": "true", "kubeconfig": "/kubeconfig",
	"device-plugin": "true", "gpu-replicas": "2,Tesla T4=4", "gpu-replica-memory": "node/a=1024", "mig-strategy": "single", "node-name": "a", "kubelet-dir": "/kubelet",
	"node-status": "false", "node-labels": "true", "startup-taint": "example.com/gpu", "installation": "a/b", "usage-metrics": "true",
}

func TestReferenceHasEachFlagWithItsDefault(t *testing.T) {
	reference, err := os.ReadFile("../../docs/reference.md")
	roottest.Must(t, err)
	// A default that is given in words counts as empty.
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z-]+)` \\|(?: `([^`]*)` \\|)?").FindAllStringSubmatch(string(reference), -1) {
		documented[row[1]] = row[2]
	}
	New().Flags.VisitAll(func(flag *pflag.Flag) {
		value, found := documented[flag.Name]
		delete(documented, flag.Name)
		if length, err := duration(value); err == nil {
			value = length.String()
		}
		if flag.Value.Type() == "bool" {
			value = cmp.Or(value, "false")
		}
		if !found || value != flag.DefValue {
			t.Errorf("the reference lacks --%s with the default %q", flag.Name, flag.DefValue)
		}
	})
	for name := range documented {
		t.Errorf("the reference has --%s, which is no flag", name)
	}
}

func TestFlagsEnvironmentAndFileAgree(t *testing.T) {
	New().Flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name == configFlag {
			return
		}
		// Many need the API.
		value, api := samples[flag.Name], "--kubeconfig=/usual"
		if strings.HasPrefix(flag.Name, "kube") {
			api = "--node-name="
		}
		defaults, _ := load(t, "", nil, api)
		byFlag, err1 := load(t, "", nil, api, "--"+flag.Name+"="+value)
		byVariable, err2 := load(t, "", []string{envPrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")) + "=" + value}, api)
		byKey, err3 := load(t, fmt.Sprintf("%s: %q", flag.Name, value), nil, api)
		if byFlag == defaults || byFlag != byVariable || byFlag != byKey {
			t.Errorf("%s:\n%s %v\n%s %v\n%s %v", flag.Name, byFlag, err1, byVariable, err2, byKey, err3)
		}
	})
}

func TestRestartsNeedTheAPI(t *testing.T) {
	for text, works := range map[string]bool{
		"": false, "kubernetes-api: on": true, "kubeconfig: /file": true, "kubeconfig: /file\nkubernetes-api: off": false,
	} {
		if _, err := load(t, text, nil, "--restart-missed"); (err == nil) != works {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestWhatIsWrittenOnTheNodeFollowsOtherSettings(t *testing.T) {
	for text, want := range map[string]string{
		"device-plugin: on":                                        "NodeStatus:false NodeLabels:false",
		"kubeconfig: /file":                                        "NodeStatus:true NodeLabels:false",
		"kubeconfig: /file\ndevice-plugin: on":                     "NodeStatus:true NodeLabels:true",
		"kubeconfig: /file\ndevice-plugin: on\nnode-labels: No":    "NodeStatus:true NodeLabels:false",
		"kubeconfig: /file\ndevice-plugin: on\nnode-status: off":   "NodeStatus:false NodeLabels:false",
		"kubeconfig: /file\nstartup-taint: a\nnode-status: off":    "drop one or the other",
		"kubeconfig: /file\nstartup-taint: a.io/b=true:NoSchedule": "with no value or effect",
		"startup-taint: node-role.kubernetes.io/control-plane":     "a taint of your own",
		"node-labels: on":                                          "need the Kubernetes API",
		"usage-metrics: on\nnvml: off":                             "drop one or the other",
	} {
		if got, err := load(t, text, nil); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestNVMLModeTakesWhatYAMLToolsMakeOfIt(t *testing.T) {
	for value, want := range map[string]string{"Off": "off", "false": "off", "NO": "off", "true": "on", "AUTO": "auto"} {
		if got, err := load(t, "nvml: "+value, nil); !strings.Contains(got, "NVML:"+want+" ") {
			t.Errorf("%s: got %s, %v", value, got, err)
		}
	}
	_, err := load(t, "nvml: never", nil)
	roottest.WantError(t, err, "line 1", "[auto on off]")
}

func TestRuntimesConfigIsReadLikeAFile(t *testing.T) {
	if c, err := FromRuntime("\ufeffstate-dir: /run/x/\r\n", nil); err != nil || c.StateDir != "/run/x" {
		t.Errorf("got %+v, %v", c, err)
	}
	_, err := FromRuntime("state: x", nil)
	roottest.WantError(t, err, "plugin_config_path", "no such setting")
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	got, err := load(t, "driver-root: [/file]\nstate-dir: /file\ncdi-dir: /file\n",
		[]string{envPrefix + "DRIVER_ROOT=/env", envPrefix + "STATE_DIR=/env", envPrefix + "CDI_DIR=", envPrefix + "METRICS_SERVICE_HOST=10.0.0.1"}, "--driver-root=/flag")
	if want, _ := load(t, "", nil, "--driver-root=/flag", "--state-dir=/env", "--cdi-dir=/file"); got != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

const clean = "driver-root:\n  - /opt/nvidia\ntrusted-namespace: [gpu-operator]\nallow-device-class: [gds]\nallow-untrusted-driver: true\nlog-level: warn\n"

func TestFileAsPeopleSaveItWorksLikeACleanOne(t *testing.T) {
	want, err := load(t, clean, nil)
	roottest.Must(t, err)
	for _, file := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "  \r\n"),
		"# settings\n---\n" + clean + "listen:\n---\n",
		"driver-root: ' /opt//nvidia/ '\ntrusted-namespace: GPU-Operator\nallow-device-class: GDS, gds,\nallow-untrusted-driver: Yes\nlog-level: WARN",
	} {
		if got, err := load(t, file, nil); got != want {
			t.Errorf("%q: got %s, %v", file, got, err)
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"\ndriver-roots: /a":                        `line 2: key "driver-roots": no such setting`,
		"state-dir: run":                            `key "state-dir": bad value "run": give an absolute path`,
		"state-dir: [/a, /b]":                       "takes one value",
		"allow-device-class: [all]":                 "give one of [mig-config",
		"shared-gpu-namespace: lab-.*":              "* for any text",
		"shared-gpu-namespace: *":                   "quote a value",
		"serve-handler: nvidia*":                    "no wildcard",
		"trusted-namespace: '*'":                    "no wildcard",
		"trusted-namespace: lab-":                   "no wildcard",
		"trusted-namespace: a_b":                    "no wildcard",
		"serve-handler: " + strings.Repeat("a", 64): "no wildcard",
		"nvml-timeout: 30":                          "such as 30s",
		"listen: 9402":                              ":PORT",
		"gpu-replicas: [2, T4=16385]":               "from 1 to 16384",
		"cdi-dir: /a\ncdi-dir: /b":                  "given twice",
		"config: other.yaml":                        "cannot name another",
		"driver-root: {a: b}":                       "no nesting",
		"driver-root: &a [*a]":                      "aliases",
		"just text":                                 "key: value",
		strings.Repeat("#", MaxFileSize+1):          "over the limit",
		"driver-root: " + strings.Repeat("[", 2e5):  "exceeded max depth",
	} {
		_, err := load(t, file, nil)
		roottest.WantError(t, err, "c.yaml", want)
	}
	_, err := load(t, "", []string{envPrefix + "DRIVERROOT=/a"})
	roottest.WantError(t, err, envPrefix+"DRIVERROOT", "no such setting")
	_, err = load(t, "gpu-replicas: 1\ngpu-replica-memory: 1024", nil)
	roottest.WantError(t, err, "set --gpu-replicas too")
	_, err = load(t, "state-dir: relative", nil, "--state-dir=/overrides")
	roottest.WantError(t, err, "relative")
}

func FuzzLoadYAML(f *testing.F) {
	f.Add([]byte(clean))
	f.Fuzz(func(t *testing.T, content []byte) {
		c := New()
		if c.loadYAML(content) != nil {
			return
		}
		for _, hostPath := range append(c.Discover.DriverRoots, c.StateDir, c.CDIDir, c.NRISocket) {
			if !strings.HasPrefix(hostPath, "/") {
				t.Errorf("accepted the path %q", hostPath)
			}
		}
	})
}
