#!/bin/sh
# Usage: build-kernel.sh DIR
# Puts Debian's kernel in DIR, and in DIR/modules its modules with NVIDIA's and
# ours, which are compiled here. Nothing is installed or loaded.
set -eu
out=$1 src=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=hack/debian.sh
. "$src/../../hack/debian.sh"
needs() { apt cache depends "$1" | sed -n "s/^ *Depends: \($2.*\)/\1/p"; }

unpack "$work/root" nvidia-kernel-dkms
headers=$(needs linux-headers-amd64 linux-headers-)
kernel=${headers#linux-headers-}
# shellcheck disable=SC2046
unpack "$work/root" "linux-image-$kernel" "$headers" $(needs "$headers" linux-headers-) $(needs "$headers" linux-kbuild-)
objects=$work/root/usr/src/$headers sources=$work/root/usr/src/$(needs "$headers" linux-headers-)
echo "include $sources/Makefile" >"$objects/Makefile"

# compile DIR MAKE-ARGUMENT...
compile() {
	MAKEFLAGS='' make -j"$(nproc)" -C "$@" modules >"$work/log" 2>&1 || { tail -n 40 "$work/log" >&2; exit 1; }
}
mkdir "$work/ours"
cp "$src/guest/emulated_gpu.c" "$work/ours/"
echo 'obj-m := emulated_gpu.o' >"$work/ours/Kbuild"
compile "$objects" M="$work/ours"
nvidia=$(echo "$work"/root/usr/src/nvidia-current-*)
compile "$nvidia" KERNEL_UNAME="$kernel" SYSSRC="$sources" SYSOUT="$objects" NV_EXCLUDE_KERNEL_MODULES=nvidia-peermem

rm -rf "$out"
mkdir -p "$out/modules"
mv "$(find "$work/root" -type d -path "*/modules/$kernel" -exec test -d {}/kernel \; -print)" "$out/modules/"
mkdir "$out/modules/$kernel/extra"
cp "$nvidia"/*.ko "$work"/ours/*.ko "$out/modules/$kernel/extra/"
strip --strip-debug "$out/modules/$kernel"/extra/*.ko
mv "$work/root/boot/vmlinuz-$kernel" "$out/vmlinuz"
echo "${nvidia##*-}" >"$out/driver-version"
