#!/bin/sh
# Usage: build-talos.sh TOOLS SERIES DIR
# Puts in DIR what Sidero's imager carries in /usr/install: Talos's root as its Dockerfile lays it out, in an
# initramfs, beside the kernel and the boot loader. It works in the Debian root, which it does not change.
set -eu
if [ "$1" != --inside ]; then
	src=$(cd "$(dirname "$0")" && pwd)
	rm -rf "$3" && mkdir -p "$3"
	# shellcheck disable=SC2016
	exec unshare --mount --pid --fork sh -ec 'debian=$1/talos-debian
		mount --bind "$1" "$debian/mnt"; mount --bind "$3" "$debian/srv"; mount --bind "$4" "$debian/opt"
		mount -t tmpfs tmpfs "$debian/tmp"; mount -t proc proc "$debian/proc"
		chroot "$debian" /opt/build-talos.sh --inside "$2"' sh "$1" "$2" "$3" "$src"
fi
series=$2 PATH=/usr/sbin:/usr/bin root=/tmp/root
talos=/mnt/talos-$series hack=/mnt/talos-$series/source/hack linux=$(ls /usr/lib/modules)
mkdir "$root" /tmp/initramfs /tmp/initramfs/builtin
cd "$root"

mkdir -p .extra boot/EFI dev mnt opt/cni/bin opt/containerd/bin opt/containerd/lib proc root run sys system tmp var \
	etc/cni/net.d etc/cri/conf.d/hosts etc/kubernetes/manifests etc/selinux/targeted/contexts/files etc/ssl/certs \
	usr/bin usr/etc usr/lib/firmware usr/lib/private "usr/lib/modules/$linux" usr/local/lib/kubelet/credentialproviders usr/local/share usr/share/spdx
for link in bin:usr/bin sbin:usr/bin lib:usr/lib lib64:usr/lib usr/sbin:bin usr/lib64:lib var/run:/run \
	usr/bin/poweroff:init usr/bin/shutdown:init usr/bin/reboot:init usr/bin/dashboard:init usr/bin/sandboxd:init \
	etc/localtime:/usr/share/zoneinfo/Etc/UTC etc/pki:/etc/ssl etc/ca-certificates:/etc/ssl etc/ssl/certs/ca-certificates:ca-certificates.crt \
	usr/share/ca-certificates:/etc/ssl usr/local/share/ca-certificates:/etc/ssl; do
	ln -s "${link#*:}" "${link%:*}"
done
touch etc/extensions.yaml etc/selinux/targeted/contexts/files/file_contexts
# 1.13 mounts its own files over these.
if [ "$series" = 1.13 ]; then
	mkdir etc/iscsi etc/nvme usr/libexec usr/libexec/kubernetes
	(cd etc && touch resolv.conf hosts machine-id ssl/certs/ca-certificates.crt iscsi/initiatorname.iscsi nvme/hostid nvme/hostnqn &&
		cd cri/conf.d && touch cri.toml 01-registries.part 20-customization.part base-spec.json)
fi
put() { install -D -m 644 "$@"; }
put "$hack/zoneinfo/Etc/UTC" usr/share/zoneinfo/Etc/UTC
put -t etc "$hack/nfsmount.conf"
put "$hack/containerd.toml" etc/containerd/config.toml
put "$hack/cri-containerd.toml" etc/cri/containerd.toml
put "$hack/cri-plugin.part" etc/cri/conf.d/00-base.part
put -t usr/lib/udev/rules.d "$hack/udevd/90-selinux.rules"
put "$talos/source/os-release" etc/os-release
put /dev/null usr/lib/udev/hwdb.bin
put /usr/share/xfsprogs/mkfs/lts_6.12.conf usr/share/xfsprogs/mkfs/lts_6.18.conf
put -t usr/share/cni /opt/guest/pods.conflist
put -t etc/cri/conf.d /opt/guest/05-test.part
cp "$talos/machined" usr/bin/init
cp /mnt/containerd-2.2/containerd /mnt/containerd-2.2/containerd-shim-runc-v2 usr/bin/
strip usr/bin/containerd*
cp /mnt/conda/lib/cni/bridge /mnt/conda/lib/cni/host-local /mnt/conda/lib/cni/loopback opt/cni/bin/

# Talos's programs run on musl. Debian's get a glibc that nothing else finds, so that ours need an extension's.
private() {
	[ -e "$2" ] || cp -L "$1" "$2"
	for library in $(ldd "$1" | sed -n 's|^[^/]*\(/[^ ]*\) (0x.*|\1|p'); do cp -L --update=none "$library" usr/lib/private/; done
	patchelf --set-interpreter /usr/lib/private/ld-linux-x86-64.so.2 "$2"
	patchelf --force-rpath --set-rpath /usr/lib/private "$2"
}
for program in modprobe udevadm mkfs.xfs xfs_growfs xfs_repair nft iptables ip6tables; do private "$(command -v $program)" "usr/bin/$program"; done
for program in opt/cni/bin/*; do ! ldd "$program" >/dev/null 2>&1 || private "$program" "$program"; done
private /mnt/conda/bin/runc usr/bin/runc
cp usr/bin/udevadm usr/bin/systemd-udevd

# What the initramfs loads counts as built in.
modules=usr/lib/modules/$linux
cp "/$modules/modules.builtin" "/$modules/modules.builtin.modinfo" "/$modules/modules.order" "$modules/"
modprobe -S "$linux" --show-depends -a loop squashfs overlay configfs xfs vfat nls_cp437 nls_ascii nls_iso8859-1 efivarfs \
	virtio_blk virtio_net virtio_rng nf_tables nf_conntrack nft_ct nft_compat br_netfilter veth |
	awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' | while read -r order module; do
	busybox xzcat "$module" >"/tmp/initramfs/builtin/$order.ko"
	echo "${module#*/"$linux"/}" | sed 's/\.xz$//' >>"$modules/modules.builtin"
done
cp /ours/emulated_gpu.ko /tmp/initramfs/builtin/
depmod -b "$root" "$linux"

setfiles -F -r "$root" "$talos/source/file_contexts" "$root"
mksquashfs "$root" /tmp/initramfs/rootfs.sqsh -all-root -comp zstd -Xcompression-level 1 -quiet -no-progress
cp /usr/bin/busybox /opt/guest/init /tmp/initramfs/
cp "$talos/init" /tmp/initramfs/talos-init
mkdir /srv/amd64
(cd /tmp/initramfs && find . | cpio --quiet -H newc -o | zstd -1) >/srv/amd64/initramfs.xz
cp "/$modules/vmlinuz" /srv/amd64/
cp /usr/lib/systemd/boot/efi/linuxx64.efi.stub /srv/amd64/systemd-stub.efi
cp /usr/lib/systemd/boot/efi/systemd-bootx64.efi /srv/amd64/systemd-boot.efi
