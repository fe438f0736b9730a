//go:build node

package release

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

const registry = node.RegistryAddress + "/team"

var repositories = []string{"nri-nvidia-driver", "nri-nvidia-driver-talos", "charts/nri-nvidia-driver"}

// publish leaves dist as it is, as other tests read it.
func (m machine) publish(variables ...string) node.Result {
	m.Helper()
	return m.shell(`HOME=$PWD COSIGN_PASSWORD=secret KEY=unrelated OVERWRITE=1 make -C "$REPO" -o release publish "$@"`, variables...)
}

func (m machine) catalog() string {
	response, err := http.Get("http://" + node.RegistryAddress + "/v2/_catalog")
	m.Must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	m.Must(err)
	return string(text)
}

func TestPublishPushesAndSignsAllThree(t *testing.T) {
	test(t, func(m machine) {
		m.StartRegistry(repo, m.dir)
		m.shell(`export HOME=$PWD COSIGN_PASSWORD=secret; cosign generate-key-pair; cosign generate-key-pair --output-key-prefix other`).OK()
		verify := func(key, repository string) node.Result {
			return m.shell(`HOME=$PWD cosign verify --key "$1" --insecure-ignore-tlog "$2"`, key, registry+"/"+repository+":"+m.OwnVersion())
		}
		unsigned := m.publish("REGISTRY=" + registry + "/").OK().Output
		verify("cosign.pub", repositories[0]).Fails("no signatures")

		m.publish("REGISTRY="+registry, "KEY="+m.dir+"/cosign.key").OK(unsigned)
		for _, repository := range repositories {
			_, rest, _ := strings.Cut(unsigned, registry+"/"+repository+":"+m.OwnVersion()+"@")
			digest, _, _ := strings.Cut(rest, "\n")
			verify("cosign.pub", repository).OK(`"docker-manifest-digest":"` + digest + `"`)
			verify("other.pub", repository).Fails("no matching signatures")
		}
		m.shell(`HOME=$PWD helm template "oci://$1/charts/nri-nvidia-driver" --plain-http`, registry).
			OK(`image: "` + registry + "/nri-nvidia-driver:" + m.OwnVersion() + `"`)
		m.shell(`HOME=$PWD helm template "$REPO/dist/nri-nvidia-driver-chart.tgz"`).OK(`image: "localhost/nri-nvidia-driver:` + m.OwnVersion() + `"`)
	}, "registry", "conda")
}

func TestPublishKeepsAVersionThatHasOtherContent(t *testing.T) {
	test(t, func(m machine) {
		m.StartRegistry(repo, m.dir)
		m.publish("REGISTRY=" + registry).OK()
		// The same place by another name, which the chart would carry.
		renamed := "REGISTRY=" + strings.Replace(registry, "127.0.0.1", "localhost", 1)
		m.publish(renamed).Fails("charts/nri-nvidia-driver", "published with other content", "OVERWRITE=1").Lacks("@sha256")
		m.publish(renamed, "OVERWRITE=1").OK()
		m.publish(renamed).OK()
	}, "registry")
}

func TestBadSettingsAreNamedAndPublishNothing(t *testing.T) {
	test(t, func(m machine) {
		m.publish("REGISTRY="+registry).Fails("cannot reach "+node.RegistryAddress, "INSECURE=1")
		m.StartRegistry(repo, m.dir)
		m.publish().Fails("make publish REGISTRY=")
		for _, bad := range []string{"https://" + registry, "you", registry + ":v1", registry + "/a b", "$$(touch x)"} {
			m.publish("REGISTRY=" + bad).Fails("give a host and perhaps a path")
		}
		m.publish("REGISTRY="+registry, "KEY=/nowhere").Fails("cannot use KEY")
		m.publish("REGISTRY="+registry, "RELEASE_TAG=v9.9.9").Fails("v9.9.9", "Chart.yaml says "+m.OwnVersion())
		m.publish("REGISTRY="+registry, "VERSION=9.9.9").Fails("Chart.yaml alone")
		if catalog := m.catalog(); !strings.Contains(catalog, `"repositories":[]`) {
			t.Errorf("the registry has %s", catalog)
		}
	}, "registry")
}
