# What the tests, the demo and the benchmark run on.

SIMULATED_VERSIONS := 615.10.01 550.120 550.90.07 580.95.05
TALOS_SERIES := 1.13 1.14
HELM := kubernetes-helm=4.2.0
LINTERS := actionlint=1.7.12 golangci-lint=2.12.2 $(HELM)
CONDA_PACKAGES := buildah=1.43.0 conmon=2.2.1 crun=1.27 runc=1.4.1 cni-plugins=1.3.0 etcd=3.4.16 $(HELM) \
	kubernetes-client=1.34.3 kubernetes-node=1.34.3 kubernetes-server=1.34.3 prometheus=2.34.0

root:
	@test "$$(id -u)" = 0 || { echo 'This needs root, to make namespaces and mounts: sudo env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }

node: root build $(TOOLS)/containerd-2.2/done $(TOOLS)/runc/done $(TOOLS)/roots/done $(SIMULATED_VERSIONS:%=$(TOOLS)/driver-%/done)

# Tests that lack one of these are skipped, except in CI.
extras: EXTRAS := conda loaders toolkit
large-extras: EXTRAS := debian consumers
large-extras: extras
extras large-extras:
	@for extra in $(EXTRAS); do $(MAKE) --no-print-directory $(TOOLS)/$$extra/done || test -z "$$CI" || exit; done

# Each program is pinned in a module of its own, as their dependencies conflict.
$(TOOLS)/%/done: hack/tools/%/go.mod
	@echo "==> Building $* (once; up to a few minutes)"
	@cd $(<D) && go build -trimpath $(TOOL_FLAGS) -o $(@D)/ tool
	@cd $(<D) && $(TOOL_EXTRAS)
	@touch $@

TOOL_EXTRAS := true
# $(call source,MODULE) is its directory, and $(call unpack,MODULE,DIRS) copies some of it beside the programs.
source = "$$(go list -m -f '{{.Dir}}' $1)"
unpack = rm -rf $(@D)/source && mkdir $(@D)/source && tar -C $(call source,$1) -c --mode=u+w $2 | tar -C $(@D)/source -x

$(TOOLS)/containerd-%/done: export CGO_ENABLED := 0
$(TOOLS)/containerd-%/done: TOOL_FLAGS := -tags no_aufs,no_btrfs,no_devmapper,no_zfs
# NVML's symbols are resolved only once it is loaded. The DRA driver does not start without a version.
$(patsubst %,$(TOOLS)/%/done,toolkit device-plugin operator dra-driver): TOOL_FLAGS := \
	-ldflags='-s -extldflags=-Wl,-z,lazy -X sigs.k8s.io/dra-driver-nvidia-gpu/internal/info.version=v26.4.0'
$(TOOLS)/operator/done: TOOL_EXTRAS = $(call unpack,github.com/NVIDIA/gpu-operator,assets deployments manifests validator)
$(TOOLS)/dra-driver/done: TOOL_EXTRAS = $(call unpack,sigs.k8s.io/dra-driver-nvidia-gpu,deployments hack/kubelet-plugin-prestart.sh templates)
$(TOOLS)/cri-o/done: TOOL_FLAGS := -ldflags=-s -tags containers_image_openpgp,exclude_graphdriver_btrfs
$(TOOLS)/cri-o/done: TOOL_EXTRAS = $(CC) -O1 -o $(@D)/pinns $(call source,github.com/cri-o/cri-o)/pinns/src/*.c

$(TOOLS)/talos-1.%/done: export CGO_ENABLED := 0
$(TOOLS)/talos-1.%/done: TOOL_FLAGS := -ldflags=-s -tags tcell_minimal,grpcnotrace
$(TOOLS)/talos-1.%/done: TOOL_EXTRAS = $(call unpack,github.com/siderolabs/talos,hack -C internal/pkg/selinux/policy file_contexts) && \
	cp $(call source,github.com/siderolabs/talos/pkg/machinery)/version/os-release $(@D)/source/

$(TOOLS)/talos-debian/done: test/talosvm/build-debian.sh test/talosvm/guest/nvidia.c test/vm/guest/emulated_gpu.c
	@test "$$(uname -m)" = x86_64 || { echo "The Talos machine is amd64, and runs programs that are built here. Use an amd64 machine." >&2; exit 1; }
	@echo "==> Installing Debian 13 with QEMU and a kernel for Talos into $(@D) (about 0.8 GB)"
	@hack/need.sh mmdebstrap:mmdebstrap unshare:util-linux
	@$< $(lastword $(SIMULATED_VERSIONS)) $(@D)
	@touch $@

$(TALOS_SERIES:%=$(TOOLS)/talos-os-%/done): $(TOOLS)/talos-os-%/done: test/talosvm/build-talos.sh $(TOOLS)/talos-%/done \
		$(addprefix test/talosvm/guest/,init 05-test.part pods.conflist) $(call tools,talos-debian containerd-2.2 conda)
	@echo "==> Putting Talos $* together"
	@$< $(TOOLS) $* $(@D)
	@touch $@

$(TOOLS)/talos/done: test/talos/main.go test/talos/go.mod
	@go -C test/talos build -trimpath -o $(@D)/ .
	@cd test/talos && go mod download github.com/siderolabs/talos && $(call unpack,github.com/siderolabs/talos,hack/cri-containerd.toml hack/cri-plugin.part)
	@touch $@

$(TOOLS)/registry/done: hack/debian.sh
	@echo "==> Unpacking Debian's registry server"
	@mkdir -p $(TOOLS) && sh -ec '. hack/debian.sh && unpack $(@D) docker-registry'
	@touch $@

.PHONY: releases
releases: $(patsubst %,$(TOOLS)/release-%/done,$(shell cat test/compat/releases.txt))

# A release's source, and its programs as its own Makefile builds them. make -n would run a line with $(MAKE).
$(TOOLS)/release-%/done:
	@hack/need.sh git:git
	@git cat-file -e '$*^{commit}' || { \
		echo "The released commit $* is missing. In a shallow clone, run git fetch --unshallow." >&2; exit 1; }
	@echo "==> Building the release $*"
	@rm -rf $(@D) && mkdir -p $(@D)
	@git archive $* | tar -x -C $(@D)
	@make --no-print-directory -C $(@D) build >/dev/null
	@touch $@

$(TOOLS)/driver-%/done: $(wildcard test/sim/*)
	@echo "==> Building the simulated driver $*"
	@test/sim/build-driver.sh $* $(@D)
	@touch $@

$(TOOLS)/roots/done: $(wildcard test/sim/*) test/gpucheck/probes/cuda-check.c
	@echo "==> Building the simulated node's root and the test images"
	@hack/need.sh which:debianutils find:findutils mount:mount unshare:util-linux
	@test/sim/build-roots.sh $(@D)

$(TOOLS)/exporter/done: test/exporter/main.go
	@$(GO_BUILD) -o $(@D)/ ./test/exporter
	@touch $@

$(TOOLS)/debian/done: hack/fetch-debian-driver.sh hack/debian.sh
	@echo "==> Unpacking Debian's NVIDIA packages (about 230 MB)"
	@mkdir -p $(TOOLS)
	@$< $(@D)
	@touch $@

$(TOOLS)/consumers/done: hack/fetch-consumers.sh hack/debian.sh
	@test "$$(uname -m)" = x86_64 || { echo "The programs that use the driver in tests include 32-bit x86 ones. Use an amd64 machine." >&2; exit 1; }
	@echo "==> Installing Debian's ffmpeg, Xorg and other users of the driver into $(@D) (about 250 MB)"
	@hack/need.sh mmdebstrap:mmdebstrap unshare:util-linux
	@$< $(@D)
	@touch $@

vm: node $(TOOLS)/vm-root/done
	@hack/need.sh qemu-system-x86_64:qemu-system-x86

$(TOOLS)/vm-kernel/done: test/vm/build-kernel.sh test/vm/guest/emulated_gpu.c
	@test "$$(uname -m)" = x86_64 || { echo "The emulated machine is amd64, and runs programs that are built here. Use an amd64 machine." >&2; exit 1; }
	@echo "==> Compiling NVIDIA's modules for Debian's kernel (once; about 8 minutes of CPU)"
	@hack/need.sh /usr/lib/x86_64-linux-gnu/libelf.so.1:libelf1
	@$< $(@D)
	@touch $@

$(TOOLS)/vm-root/done: test/vm/build-root.sh $(wildcard test/vm/guest/*) $(TOOLS)/vm-kernel/done $(TOOLS)/debian/done
	@echo "==> Building the emulated machine's disk"
	@hack/need.sh mmdebstrap:mmdebstrap depmod:kmod mke2fs:e2fsprogs unshare:util-linux
	@$< $(TOOLS)/vm-kernel $(TOOLS)/debian $(@D)
	@touch $@

# musl and the OpenCL ICD loader, for test images.
$(TOOLS)/loaders/done: $(wildcard test/sim/*)
	@hack/need.sh musl-gcc:musl-tools /usr/lib/$$(uname -m)-linux-gnu/libOpenCL.so.1:ocl-icd-libopencl1
	@mkdir -p $(@D)
	@cp -L /lib/ld-musl-$$(uname -m).so.1 /usr/lib/$$(uname -m)-linux-gnu/libOpenCL.so.1 $(@D)/
	@musl-gcc -O1 -std=gnu11 -o $(@D)/musl-probe test/sim/probe.c
	@touch $@

$(TOOLS)/linters/done: hack/tools.mk
	@$(call conda,the linters and Helm,$(LINTERS))
	@touch $@

$(TOOLS)/conda/done: hack/tools.mk
	@$(call conda,Kubernetes and the OCI runtimes,$(CONDA_PACKAGES))
	@touch $@

# Debian 12's QEMU lacks openat2.
$(TOOLS)/qemu/done:
	@$(call conda,an arm64 emulator,qemu-execve-aarch64=10.2.2)
	@touch $@

# $(call conda,WHAT,PACKAGES) fills the target's directory.
conda = command -v micromamba >/dev/null || { echo "Please install micromamba. It fetches these from conda-forge: $2" >&2; exit 1; }; \
	echo "==> Installing $1 into $(@D)" && rm -rf $(@D) && \
	micromamba create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge $2 >/dev/null
