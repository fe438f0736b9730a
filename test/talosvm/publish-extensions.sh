#!/bin/sh
# Usage: publish-extensions.sh TALOS-VERSION DRIVER-VERSION
# Stands in for Sidero's two NVIDIA extensions and their catalogue, on the tests' workstation. One has our
# modules. The other has glibc and the simulated driver where Sidero's has them, but no toolkit.
# Like Sidero's they have no SELinux labels.
set -eu
talos=$1 driver=$2
cd "$(mktemp -d)"

# publish NAME
publish() {
	printf '%s\n' 'version: v1alpha1' "metadata: {name: $1, version: $driver, compatibility: {talos: {version: '>= v1.13.0'}}}" >"$1/manifest.yaml"
	tar -C "$1" -c manifest.yaml rootfs | crane append -f - -t "ghcr.io/siderolabs/$1:$driver" | sed "s/@/:$driver@/" >>image-digests
}

name=nvidia-open-gpu-kernel-modules-production
install -D -m 644 -t "$name/rootfs/usr/lib/modules/$(ls /usr/lib/modules)/extras" /ours/nvidia*.ko
publish $name

name=nvidia-container-toolkit-production
root=$name/rootfs
mkdir -p $root/etc $root/usr/bin $root/usr/lib $root/usr/local/bin $root/usr/local/lib
cp -a "/repo/.tools/driver-$driver"/lib* $root/usr/local/lib/
install -D -m 444 -t $root/usr/local/share/nvidia "/repo/.tools/driver-$driver/nvoptix.bin"
cp "/repo/.tools/driver-$driver"/nvidia-* $root/usr/local/bin/
cp -t $root/usr/local/lib /usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 /usr/lib/x86_64-linux-gnu/lib[cm].so.6 \
	/usr/lib/x86_64-linux-gnu/libdl.so.2 /usr/lib/x86_64-linux-gnu/libpthread.so.0 /usr/lib/x86_64-linux-gnu/libresolv.so.2
ln -s lib $root/usr/local/lib64
ln -s /usr/local/bin/nvidia-smi $root/usr/bin/
ln -s /usr/local/lib/ld-linux-x86-64.so.2 $root/usr/lib/
echo /usr/local/lib >$root/etc/ld.so.conf
ldconfig -X -r $root
rm -rf "${root:?}/var"
publish $name

tar -c image-digests | crane append -f - -t "ghcr.io/siderolabs/extensions:$talos"
