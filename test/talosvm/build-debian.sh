#!/bin/sh
# Usage: build-debian.sh DRIVER-VERSION DIR
# Makes DIR a root of Debian 13 with the programs that Talos's root and imager need, a kernel that is
# new enough for Talos, and in /ours the modules that simulate the GPUs. Nothing is installed or loaded.
set -eu
version=$1 out=$2 src=$(dirname "$0") DEBIAN_RELEASE=trixie
# shellcheck source=hack/debian.sh
. "$src/../../hack/debian.sh"
root=$work/root

unshare --mount --pid --fork mmdebstrap --quiet --mode=root --variant=essential \
	--include=gcc,libc6-dev,make,libelf1t64,libdw1t64,mawk,patchelf,policycoreutils,busybox-static,ovmf,qemu-system-x86 \
	--include=kmod,udev,xfsprogs,nftables,iptables,squashfs-tools,cpio,zstd,dosfstools,mtools,systemd-boot-efi "$release" "$root" "$apt_source"

echo "$apt_source" | sed "s/ $release / $release-backports /" >"$work/sources.list"
apt get update
linux=$(apt cache depends linux-headers-amd64 | sed -n 's/^ *Depends: linux-headers-\(.*\)-amd64$/\1/p')
unpack "$root" "linux-kbuild-$linux" "linux-headers-$linux-common" \
	"linux-headers-$linux-amd64" "linux-base-$linux-amd64" "linux-binary-$linux-amd64" "linux-modules-$linux-amd64"

mkdir "$root/ours"
cp "$src/../vm/guest/emulated_gpu.c" "$root/ours/"
for module in nvidia nvidia-uvm nvidia-modeset nvidia-drm; do cp "$src/guest/nvidia.c" "$root/ours/$module.c"; done
printf '%s\n' 'obj-m := emulated_gpu.o nvidia.o nvidia-uvm.o nvidia-modeset.o nvidia-drm.o' "ccflags-y := -DVERSION='\"$version\"'" >"$root/ours/Kbuild"
MAKEFLAGS='' unshare --mount --pid --fork --mount-proc --root="$root" sh -ec "make -C /lib/modules/$linux-amd64/build M=/ours CONFIG_DEBUG_INFO_BTF_MODULES= modules
	strip --strip-debug /ours/*.ko; depmod $linux-amd64" >"$work/log" 2>&1 || { tail -n 40 "$work/log" >&2; exit 1; }

rm -rf --one-file-system "$out"
mv "$root" "$out"
