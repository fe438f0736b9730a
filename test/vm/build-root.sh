#!/bin/sh
# Usage: build-root.sh KERNEL-DIR DRIVER-DIR DIR
# Builds the emulated machine's disk and initramfs in DIR: Debian with systemd,
# and Debian's NVIDIA files where Talos 1.13 keeps them.
set -eu
kernel=$1 driver=$2 out=$3 src=$(dirname "$0") PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=hack/debian.sh
. "$src/../../hack/debian.sh"
root=$work/root

version=$(cat "$kernel/driver-version")
if [ -z "$(find "$driver" -name "libnvidia-ml.so.$version")" ]; then
	echo "The module in $kernel is version $version, and the files in $driver are not. Remove both directories to fetch them again." >&2
	exit 1
fi

# The loaders are for the GPU check's graphics steps.
unshare --mount --pid --fork mmdebstrap --quiet --mode=root --variant=essential \
	--include=systemd,udev,dbus,kmod,busybox-static,libvulkan1,libegl1,libxext6 \
	--include=selinux-policy-default,checkpolicy,semodule-utils,gawk,m4,make,zstd "$release" "$root" "$apt_source"

find "$driver" -type f \( -name 'lib*.so.*' -exec cp -t "$root/usr/local/lib" {} + -o -name 'nvidia-*' -perm -100 -exec cp -t "$root/usr/local/bin" {} + \)
for manifest in vulkan/icd.d/nvidia_icd.json glvnd/egl_vendor.d/10_nvidia.json; do
	install -D -m 644 "$(find "$driver" -type f -name "${manifest##*/}")" "$root/usr/share/$manifest"
done
ldconfig -r "$root"

# Only these modules go in, so that udev gives the cards to no other driver.
mkdir "$work/lib" && cp -as "$kernel/modules" "$work/lib/"
linux=$(ls "$kernel/modules")
depmod -b "$work" "$linux"
# modules DIR NAME...: copies modules with those that they need, and prints them in the order to load.
modules() {
	into=$1
	shift
	modprobe -C /dev/null -d "$work" -S "$linux" --show-depends -a "$@" >"$work/depends"
	sed -n "s|^insmod $work/*\(/lib/[^ ]*\).*|\1|p" "$work/depends" | awk '!seen[$0]++' | while read -r module; do
		install -D -m 644 "$work$module" "$into$module"
		echo "$module"
	done
}
# hid is there to take a dynamic major from nvidia_uvm.
modules "$root" emulated_gpu nvidia_uvm nvidia_drm overlay virtio_console veth hid loop squashfs >/dev/null
cp "$kernel/modules/$linux"/modules.builtin* "$kernel/modules/$linux/modules.order" "$root/lib/modules/$linux/"
depmod -b "$root" "$linux"
echo 'softdep nvidia pre: emulated_gpu' >"$root/etc/modprobe.d/emulated-gpu.conf"
printf '%s\n' overlay virtio_console nvidia nvidia_uvm nvidia_drm >"$root/etc/modules-load.d/node.conf"

mkdir "$root/repo" "$root/tests"
echo node >"$root/etc/hostname"
echo '127.0.0.1 localhost node' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
cp "$src"/guest/*.service "$root/etc/systemd/system/"
chroot "$root" systemctl --quiet enable containerd test-agent
chroot "$root" systemctl --quiet mask getty.target systemd-logind.service selinux-autorelabel-mark.service

# Debian 12 has the SELinux module for containers only as source. Nothing is loaded
# here: systemd does that, in a machine that boots with SELinux.
unpack "$root/policy" selinux-policy-dev selinux-policy-src
cp "$src"/guest/*.cil "$root/policy/"
chroot "$root" sh -ec 'cd /policy
	tar -xf usr/src/selinux-policy-src.tar.* --wildcards --transform="s|.*/||" "*/container.te" "*/container.fc"
	make -f usr/share/selinux/devel/include/Makefile HEADERDIR=usr/share/selinux/devel/include container.pp
	semodule --noreload --store default --install container.pp *.cil' >"$work/log" 2>&1 ||
	{ tail -n 40 "$work/log" >&2; exit 1; }
rm -r "$root/policy"

mkdir -p "$work/initramfs/dev" "$work/initramfs/root"
cp "$root/bin/busybox" "$src/guest/init" "$work/initramfs/"
modules "$work/initramfs" virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p >"$work/initramfs/modules"

rm -rf "$out"
mkdir -p "$out"
(cd "$work/initramfs" && find . | ./busybox cpio -o -H newc 2>/dev/null) >"$out/initramfs"
mke2fs -q -t ext4 -d "$root" "$out/disk" 4G >/dev/null
