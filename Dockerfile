# docker buildx build --platform linux/amd64,linux/arm64 --tag REGISTRY/nri-nvidia-driver:0.1.0 --push .
# Each platform is built as itself, so that cgo and the copied glibc fit it.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build && hack/copy-programs.sh /image bin/nri-nvidia-driver bin/nri-nvidia-hook

# The two programs, and the glibc that go-nvml and the host's NVML need. No shell.
FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/nri-nvidia-driver"]
