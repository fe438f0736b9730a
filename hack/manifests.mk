# Other projects' charts and schemas, which tests hold the release's files to.

$(TOOLS)/device-plugin-chart/done: hack/tools/device-plugin/go.mod
	@mkdir -p $(@D)
	@cd $(<D) && go mod download github.com/NVIDIA/k8s-device-plugin && $(call unpack,github.com/NVIDIA/k8s-device-plugin,deployments/helm)
	@touch $@

# $(call take,MODULE@VERSION,FILE). Nothing is built, but Go refuses even to fetch a module that asks for a later Go.
take = install -D -m 644 -t $(@D)/crds "$$(GOTOOLCHAIN=go1.27.3 go -C / mod download -json $1 | sed -n 's/.*"Dir": "\(.*\)",/\1/p')/$2"

$(TOOLS)/gitops/done: hack/manifests.mk
	@echo "==> Fetching the schemas of Flux and Argo CD"
	@$(call take,github.com/fluxcd/source-controller@v1.10.3,config/crd/bases/source.toolkit.fluxcd.io_ocirepositories.yaml)
	@$(call take,github.com/fluxcd/helm-controller@v1.7.3,config/crd/bases/helm.toolkit.fluxcd.io_helmreleases.yaml)
	@$(call take,github.com/argoproj/argo-cd/v3@v3.6.7,manifests/crds/application-crd.yaml)
	@touch $@
