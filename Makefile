# Tools and test fixtures are built on first use, into .tools/.
TOOLS := $(CURDIR)/.tools
CHART := deployments/helm/nri-nvidia-driver
VERSION := $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' $(CHART)/Chart.yaml)
export PATH := $(PATH):$(TOOLS)/conda/bin
# go-nvml's header marks much of NVML as deprecated.
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations

# gRPC's trace pages use templates, with which the linker must keep every method: 8 MB more.
GO_BUILD := go build -trimpath -tags grpcnotrace
GO_TEST_NODE := go test -tags node -count=1 -timeout 60m
# What the older and the newest containerd, and CRI-O, are tested with.
CORE_TESTS := ^TestCore
OPERATOR_TESTS := ^TestOperator|^TestDRA
FUZZ_TIME := 1m
# So that a later make without sudo can replace these.
GIVE_BACK = test -z "$$SUDO_UID" || chown -R "$$SUDO_UID:$$SUDO_GID"

.PHONY: build image demo test test-unit test-e2e test-compat test-cluster test-operator test-crio test-vm test-arm64 soak fuzz bench gpu-bundle check-gpu lint vulncheck manifest clean root node vm extras

build:
	@echo "==> Building bin/nri-nvidia-driver and bin/nri-nvidia-hook"
	@# NVML's symbols are resolved only once the child process has loaded it.
	@$(GO_BUILD) -ldflags '-s -extldflags=-Wl,-z,lazy' -o bin/ ./cmd/nri-nvidia-driver
	@CGO_ENABLED=0 $(GO_BUILD) -ldflags -s -o bin/ ./cmd/nri-nvidia-hook
	@$(GIVE_BACK) bin

image: build
	@echo "==> Assembling dist/nri-nvidia-driver.tar"
	@rm -rf dist/root
	@hack/copy-programs.sh dist/root bin/nri-nvidia-driver bin/nri-nvidia-hook
	@go run ./hack/image dist/root localhost/nri-nvidia-driver:$(VERSION) dist/nri-nvidia-driver.tar
	@rm -rf dist/root
	@$(GIVE_BACK) dist

demo: node
	@echo "==> Building the demo"
	@go build -o $(TOOLS)/demo ./test/demo
	@$(TOOLS)/demo

test: root test-unit test-arm64 test-e2e test-crio test-compat test-cluster test-operator test-vm

test-unit:
	go test -race ./...

test-e2e: node extras gpu-bundle $(TOOLS)/containerd-1.7/done $(TOOLS)/containerd-2.4/done
	$(GO_TEST_NODE) ./test/e2e
	TEST_CONTAINERD=1.7 $(GO_TEST_NODE) -run '$(CORE_TESTS)' ./test/e2e
	TEST_CONTAINERD=2.4 $(GO_TEST_NODE) -run '$(CORE_TESTS)' ./test/e2e

test-crio: node $(addsuffix /done,$(addprefix $(TOOLS)/,conda cri-o toolkit))
	TEST_CRIO=1 $(GO_TEST_NODE) -run '$(CORE_TESTS)' ./test/e2e

test-compat: node releases $(TOOLS)/apidiff/done $(TOOLS)/conda/done
	$(GO_TEST_NODE) ./test/compat

test-cluster: node image $(addsuffix /done,$(addprefix $(TOOLS)/,conda device-plugin exporter))
	$(GO_TEST_NODE) -skip '$(OPERATOR_TESTS)' ./test/cluster

test-operator: node image $(addsuffix /done,$(addprefix $(TOOLS)/,conda device-plugin operator dra-driver toolkit exporter))
	$(GO_TEST_NODE) -run '$(OPERATOR_TESTS)' ./test/cluster

test-vm: vm extras gpu-bundle
	$(GO_TEST_NODE) -v ./test/vm

test-arm64:
	@hack/need.sh aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu /usr/aarch64-linux-gnu/lib/libc.a:libc6-dev-arm64-cross qemu-aarch64:qemu-user
	GOARCH=arm64 CGO_ENABLED=1 CC=aarch64-linux-gnu-gcc $(GO_BUILD) -o $(TOOLS)/arm64/ ./cmd/...
	go test -tags arm64cross -count=1 -run ARM64 ./pkg/discover ./internal/hook

soak: node image $(TOOLS)/conda/done $(TOOLS)/device-plugin/done
	TEST_SOAK=10 $(GO_TEST_NODE) -v -run 'TestKills|TestContainersStartedAcrossARestart|TestRandomImages' ./test/e2e
	TEST_SOAK=10 $(GO_TEST_NODE) -v -run TestNodeStarts ./test/cluster

# Left to itself, Go spends up to a minute on shrinking each new input.
fuzz:
	@for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		echo "==> $$package $$target"; go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 20x $$package || exit; \
	done; done

bench: node $(TOOLS)/toolkit/done $(TOOLS)/debian/done
	@go build -o $(TOOLS)/bench ./test/bench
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

lint: $(TOOLS)/conda/done
	@hack/need.sh shellcheck:shellcheck
	@test -z "$$(gofmt -l cmd hack internal pkg test | tee /dev/stderr)" || { echo "Run gofmt -w on the files above." >&2; exit 1; }
	go vet -tags node,arm64cross ./...
	golangci-lint run
	shellcheck .ci/run hack/*.sh test/*/*.sh test/vm/guest/init
	helm lint --quiet $(CHART)
	$(RENDER) | diff -u deployments/nri-nvidia-driver.yaml - || { echo "Run make manifest." >&2; exit 1; }

RENDER := helm template nri-nvidia-driver $(CHART) --namespace nri-nvidia-driver

manifest: $(TOOLS)/conda/done
	$(RENDER) >deployments/nri-nvidia-driver.yaml

# The Go team's database is also a module, so this works wherever builds do.
vulncheck:
	database=$$(go mod download -json golang.org/x/vulndb@latest | sed -n 's/.*"Dir": "\(.*\)",/\1/p') && \
		go -C hack/tools/govulncheck tool govulncheck -C $(CURDIR) -db "file://$$database/data/osv" ./cmd/...

clean:
	rm -rf bin dist $(TOOLS)

include hack/tools.mk
