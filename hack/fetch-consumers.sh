#!/bin/sh
# Usage: fetch-consumers.sh DIR
# Makes DIR/image, a real Debian with programs that use the driver and none of
# NVIDIA's files, and DIR/driver32, the 32-bit half of Debian's driver.
set -eu
out=$1 PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=hack/debian.sh
. "$(dirname "$0")/debian.sh"
image=$work/out/image

mkdir "$work/out"
unshare --mount --pid --fork mmdebstrap --quiet --mode=root --variant=essential --architectures="$architectures" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/lib/*/dri/*' --dpkgopt='path-exclude=/usr/lib/*/libLLVM*' \
	--include=binutils,python3,ffmpeg,vulkan-tools,libegl1,libgbm1,libvdpau1,xserver-xorg-core,clinfo,mount \
	--include=libc6:i386,ocl-icd-libopencl1:i386 "$release" "$image" "$apt_source"
rm -rf "${image:?}"/dev/*
unpack "$work/clinfo" clinfo:i386
cp "$work/clinfo/usr/bin/clinfo" "$image/usr/bin/clinfo32"

unpack "$work/out/driver32" libcuda1:i386 libnvidia-ml1:i386 libnvidia-ptxjitcompiler1:i386 nvidia-opencl-icd:i386 \
	libglx-nvidia0:i386 libnvidia-glcore:i386 libnvidia-eglcore:i386 libnvidia-allocator1:i386
rm -rf "$work/out/driver32/usr/share" "$out"
mv "$work/out" "$out"
