# For those who must build with an engine. It takes the image's files from "make release".
FROM --platform=$BUILDPLATFORM docker.io/mambaorg/micromamba:2 AS mamba
FROM --platform=$BUILDPLATFORM docker.io/library/golang:1.26-bookworm AS build
COPY --from=mamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN make release
ARG TARGETARCH
RUN mkdir /image && tar -xf .tools/programs/$TARGETARCH/root.tar -C /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/nri-nvidia-driver"]
