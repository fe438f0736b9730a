#!/bin/sh
# Usage: fetch-debian-driver.sh DIR
# Unpacks Debian's NVIDIA user space into DIR, as a test input.
set -eu
out=$1
# shellcheck source=hack/debian.sh
. "$(dirname "$0")/debian.sh"

unpack "$work/root" nvidia-smi nvidia-driver-bin nvidia-cuda-mps libcuda1 libcudadebugger1 libnvcuvid1 libnvoptix1 \
	libnvidia-ml1 libnvidia-allocator1 libnvidia-api1 libnvidia-cfg1 libnvidia-encode1 libnvidia-fbc1 libnvidia-ngx1 \
	libnvidia-nvvm4 libnvidia-opticalflow1 libnvidia-pkcs11-openssl3 libnvidia-ptxjitcompiler1 libnvidia-rtcore \
	libegl-nvidia0 libgles-nvidia1 libgles-nvidia2 libglx-nvidia0 libnvidia-eglcore libnvidia-glcore libnvidia-glvkspirv \
	nvidia-egl-common nvidia-egl-icd nvidia-opencl-common nvidia-opencl-icd nvidia-vdpau-driver nvidia-vulkan-common \
	nvidia-vulkan-icd libnvidia-egl-gbm1 libnvidia-egl-wayland1 xserver-xorg-video-nvidia nvidia-xconfig
rm -rf "$out"
mv "$work/root" "$out"
