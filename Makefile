# Tools and test fixtures are built on first use, into .tools/.
TOOLS := $(CURDIR)/.tools
CHART := deployments/helm/nri-nvidia-driver
ifeq ($(origin VERSION),command line)
$(error The version comes from $(CHART)/Chart.yaml alone. Change it there)
endif
VERSION := $(shell sed -n 's/^version: &version \([^[:space:]]*\).*/\1/p' $(CHART)/Chart.yaml)
export PATH := $(PATH):$(TOOLS)/linters/bin
# go-nvml's header marks much of NVML as deprecated.
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations

# gRPC's trace pages use templates, with which the linker must keep every method: 8 MB more.
# netgo spares the image glibc's name services.
TAGS := grpcnotrace,netgo,osusergo
GO_BUILD := go build -trimpath -tags $(TAGS)
# $(call build-programs,DIR,FLAGS,LINKER FLAGS). NVML's symbols are resolved only once the child process has loaded it.
# The hook's entry.go says why it has an entry point of its own.
build-programs = CGO_ENABLED=1 $(GO_BUILD) $2 -ldflags '-s $3 -X main.version=$(VERSION) -extldflags=-Wl,-z,lazy' -o $1 ./cmd/nri-nvidia-driver && \
	CGO_ENABLED=0 $(GO_BUILD) $2 -ldflags '-s $3 -E main.entry' -o $1 ./cmd/nri-nvidia-hook
# With the product's flags, what tests share with it is compiled once.
AS_BUILT := GOFLAGS='-trimpath -tags=$(TAGS),node'
GO_TEST_NODE := $(AS_BUILT) go test -count=1 -timeout 60m
PRODUCT := ./cmd/...,./internal/...,./pkg/...
# What the older and the newest containerd, and CRI-O, are tested with.
CORE_TESTS := ^TestCore
# make test skips these, and make test-more runs them. A test that is not named here is in make test.
MORE_E2E := GPUBundle|^TestRealPrograms|^TestDebiansReal|^TestEachDifferenceFromTheToolkit
MORE_CLUSTER := ^TestOperatorStalls/Flatcar|^TestOperatorStalls/COS|^TestOperatorInItsCDIMode|^TestOperatorShares|^TestOperatorGives
MORE_CLUSTER := $(MORE_CLUSTER)|^TestOperatorLeaves|^TestOperatorMoves|AfterANodeStart|^TestDRA|FromEachAllocator|TheTalosExtension
MORE_CLUSTER := $(MORE_CLUSTER)|OutlivePowerCuts|^TestDevicePlugin|^TestClusterMoves|^TestLabelsAre|^TestMistake|^TestGitOps
# Tests on a node mostly wait, so two run for each core.
PARALLEL = $$((2 * $$(nproc)))
OPERATOR_TOOLS := conda device-plugin operator toolkit exporter
tools = $(1:%=$(TOOLS)/%/done)
FUZZ_TIME := 1m
# So that a later make without sudo can replace these.
GIVE_BACK = test -z "$$SUDO_UID" || chown -R "$$SUDO_UID:$$SUDO_GID"

.PHONY: build demo demo-cluster test test-all test-more test-unit coverage test-e2e test-compat test-cluster test-arm64 test-release test-real test-runtimes \
	test-operator test-vm test-talos soak fuzz bench gpu-bundle check-gpu lint vulncheck manifest clean root node vm extras large-extras

build:
	@echo "==> Building bin/nri-nvidia-driver and bin/nri-nvidia-hook"
	@$(call build-programs,bin/)
	@$(GIVE_BACK) bin

demo: node
	@echo "==> Building the demo"
	@$(GO_BUILD) -o $(TOOLS)/demo ./test/demo
	@$(TOOLS)/demo

demo-cluster: node release $(call tools,conda)
	@echo "==> Building the demo"
	@$(GO_BUILD) -o $(TOOLS)/demo ./test/demo
	@$(TOOLS)/demo cluster

test: root test-unit test-e2e test-compat test-cluster

test-more: root test-arm64 test-release test-real test-runtimes test-operator test-vm test-talos

test-all: test test-more

test-unit:
	go test -race ./...
	go -C hack/release test -trimpath .

coverage:
	@mkdir -p dist
	go test -coverpkg $(PRODUCT) -coverprofile dist/coverage.out $$(echo $(PRODUCT) | tr , ' ')
	@$(GIVE_BACK) dist
	@go tool cover -func dist/coverage.out | awk '{ total = $$NF } END { print "Unit tests cover " total " of the statements, and must cover 80%."; exit total + 0 < 80 }'

test-e2e: node extras
	$(GO_TEST_NODE) -parallel $(PARALLEL) -skip '$(MORE_E2E)' ./test/e2e

test-compat: node releases $(call tools,conda)
	$(GO_TEST_NODE) -parallel $(PARALLEL) ./test/compat

test-cluster: node release $(call tools,$(OPERATOR_TOOLS) registry)
	$(GO_TEST_NODE) -skip '$(MORE_CLUSTER)' ./test/cluster

test-release: node release large-extras $(call tools,conda talos registry qemu)
	go -C test/talos test -trimpath -count=1 .
	$(GO_TEST_NODE) ./test/release

test-real: node large-extras gpu-bundle
	$(GO_TEST_NODE) -run '$(MORE_E2E)' ./test/e2e

test-runtimes: node $(call tools,conda toolkit containerd-1.7 containerd-2.4 cri-o)
	TEST_CONTAINERD=1.7 $(GO_TEST_NODE) -run '$(CORE_TESTS)' ./test/e2e
	TEST_CONTAINERD=2.4 $(GO_TEST_NODE) -run '$(CORE_TESTS)' ./test/e2e
	TEST_CRIO=1 $(GO_TEST_NODE) -run '$(CORE_TESTS)' ./test/e2e

test-operator: node release $(call tools,$(OPERATOR_TOOLS) dra-driver talos loaders device-plugin-chart gitops)
	$(GO_TEST_NODE) -run '$(MORE_CLUSTER)' ./test/cluster

test-vm: vm large-extras gpu-bundle release
	$(GO_TEST_NODE) -v ./test/vm

test-talos: node release $(call tools,$(OPERATOR_TOOLS) registry talos-os-1.13 talos-os-1.14)
	$(GO_TEST_NODE) -v ./test/talosvm

test-arm64:
	@hack/need.sh aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu /usr/aarch64-linux-gnu/lib/libc.a:libc6-dev-arm64-cross qemu-aarch64:qemu-user
	go test -tags arm64cross -count=1 -run ARM64 ./pkg/discover ./internal/hook

soak: node release $(call tools,$(OPERATOR_TOOLS))
	TEST_SOAK=10 $(GO_TEST_NODE) -v -run 'TestKills|TestContainersStartedAcrossARestart|TestRandomImages' ./test/e2e
	TEST_SOAK=10 $(GO_TEST_NODE) -v -run AfterANodeStart ./test/cluster

# Left to itself, Go spends up to a minute on shrinking each new input.
fuzz:
	@for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		echo "==> $$package $$target"; go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 20x $$package || exit; \
	done; done

bench: node release $(call tools,$(OPERATOR_TOOLS) debian)
	@$(GO_BUILD) -o $(TOOLS)/bench ./test/bench
	@mkdir -p dist
	@$(TOOLS)/bench -chart dist/performance.svg $(BENCH_FLAGS)
	go test -run '^$$' -bench . ./pkg/... ./internal/...

gpu-bundle: build $(TOOLS)/containerd-2.2/done $(TOOLS)/runc/done
	@echo "==> Packing dist/gpu-check.tar.gz"
	@test/gpucheck/build.sh dist/gpu-check.tar.gz bin/nri-nvidia-driver bin/nri-nvidia-hook \
		$(addprefix $(TOOLS)/,containerd-2.2/containerd containerd-2.2/containerd-shim-runc-v2 containerd-2.2/ctr runc/runc)
	@rm -rf dist/gpu-check
	@tar -C dist -xzf dist/gpu-check.tar.gz
	@$(GIVE_BACK) dist

check-gpu: gpu-bundle
	@dist/gpu-check/run

lint: $(TOOLS)/linters/done
	@hack/need.sh shellcheck:shellcheck
	@test -z "$$(gofmt -l cmd hack internal pkg test | tee /dev/stderr)" || { echo "Run gofmt -w on the files above." >&2; exit 1; }
	for module in . hack/release test/talos; do (cd $$module && go vet -trimpath -tags $(TAGS),node,arm64cross ./... && \
		GOFLAGS=-trimpath golangci-lint run --build-tags $(TAGS),node,arm64cross) || exit; done
	actionlint .github/workflows/*.yml
	shellcheck .ci/run hack/*.sh test/*/*.sh test/*/guest/init test/talosvm/guest/docker test/talosvm/guest/tap-up
	helm lint --quiet $(CHART)
	$(RENDER) | diff -u deployments/nri-nvidia-driver.yaml - || { echo "Run make manifest." >&2; exit 1; }

RENDER := helm template nri-nvidia-driver $(CHART) --no-hooks --namespace nri-nvidia-driver

manifest: $(TOOLS)/linters/done
	$(RENDER) >deployments/nri-nvidia-driver.yaml

# The Go team's database is also a module, so this works wherever builds do.
vulncheck:
	database=$$(go mod download -json golang.org/x/vulndb@latest | sed -n 's/.*"Dir": "\(.*\)",/\1/p') && \
		go -C hack/tools/govulncheck tool govulncheck -C $(CURDIR) -db "file://$$database/data/osv" ./cmd/...

clean:
	rm -rf bin dist $(TOOLS)

include hack/tools.mk hack/manifests.mk hack/release.mk
