# Making and publishing a release. Neither needs root or a container engine.

# Both compilers link against glibc 2.28. Each leaves its build's number in the programs, so that is pinned too, for an amd64 machine.
TOOLCHAIN := $(TOOLS)/toolchain
pin = $(if $(filter x86_64,$(shell uname -m)),=$1)
TOOLCHAIN_PACKAGES = gcc_impl_linux-64=14.3.0$(call pin,h7609e47_19) gcc_impl_linux-aarch64=14.3.0$(call pin,h5aab4ac_18) \
	binutils_impl_linux-64=2.45.1$(call pin,default_hfdba357_102) binutils_impl_linux-aarch64=2.45.1$(call pin,default_hc5fa074_102) \
	sysroot_linux-64=2.28=h4ee821c_9 sysroot_linux-aarch64=2.28=h585391f_9 squashfs-tools=4.7.5 libzlib=1.3.2 cosign=3.0.4
PROGRAMS := $(TOOLS)/programs
CC_amd64 := x86_64-conda-linux-gnu-gcc
CC_arm64 := aarch64-conda-linux-gnu-gcc

.PHONY: release image publish programs-amd64 programs-arm64 packer

release publish: export PATH := $(TOOLCHAIN)/bin:$(PATH)

release: programs-amd64 programs-arm64 packer
	@echo "==> Packing version $(VERSION)"
	@$(PROGRAMS)/release pack $(PROGRAMS) $(TOOLCHAIN)
	@$(GIVE_BACK) dist $(PROGRAMS)

image: release

# These names are too common to take from the environment.
given = $(filter command,$(origin $1))
switch = $(if $(and $(given),$(filter 1 yes true on,$($1))),true,false)

publish: release
	@$(PROGRAMS)/release publish -key="$(if $(call given,KEY),$$KEY)" -insecure=$(call switch,INSECURE) -overwrite=$(call switch,OVERWRITE) -- "$$REGISTRY"

ifneq ($(filter publish,$(MAKECMDGOALS)),)
ifeq ($(strip $(REGISTRY)),)
$(error Say where to: make publish REGISTRY=registry.example.com/you)
endif
endif
ifneq ($(filter-out v$(VERSION),$(RELEASE_TAG)),)
$(error The tag is $(RELEASE_TAG), and $(CHART)/Chart.yaml says $(VERSION). Change that version, and tag the commit again)
endif

programs-amd64 programs-arm64: programs-%: $(TOOLCHAIN)/done
	@echo "==> Building the programs for $*"
	@export GOOS=linux GOARCH=$* GOAMD64=v1 GOARM64=v8.0 GOFLAGS=-mod=readonly GOWORK=off GOFIPS140=off CC=$(CC_$*) CGO_CPPFLAGS=-O2 CGO_LDFLAGS=-O2 && \
		$(call build-programs,$(PROGRAMS)/$*/,-buildvcs=false,-buildid=)

packer:
	@go -C hack/release build -trimpath -buildvcs=false -o $(PROGRAMS)/release .

# The compilers' specs would write this directory into each program, as its run path.
$(TOOLCHAIN)/done: hack/release.mk
	@$(call conda,the compilers for a release,$(TOOLCHAIN_PACKAGES))
	@rm $(@D)/lib/gcc/*/*/specs
	@touch $@
