#!/bin/sh
# Usage: build-roots.sh DIR
# Builds the root of a simulated node and the test images from this machine's programs.
set -eu
out=$1 src=$(dirname "$0") cc=${CC:-cc} PATH=$PATH:/usr/sbin:/sbin
copy=$src/copy-programs.sh
rm -rf "$out"
mkdir -p "$out/build"
programs() { for name; do which "$name"; done; }

$cc -O1 -std=gnu11 -o "$out/build/probe" "$src/probe.c" -ldl
$cc -O1 -std=gnu11 -o "$out/build/cuda-check" "$src/../gpucheck/probes/cuda-check.c" -ldl
$cc -shared -fPIC -Wl,-soname,libdcgm.so.4 -o "$out/build/libdcgm.so.4.0.0" -x c /dev/null
$cc -shared -fPIC -Wl,-soname,libfill000.so.1 -o "$out/build/filler" -x c /dev/null
# Ubuntu's ldconfig is a script around the real one.
cp "$(which ldconfig.real || which ldconfig)" "$out/build/ldconfig"

# The kubelet needs mount, CRI-O nsenter, and NVIDIA's toolkit ldconfig. There is no shell.
# shellcheck disable=SC2046
"$copy" "$out/node" $(programs mount umount nsenter)
cp "$out/build/ldconfig" "$out/node/usr/sbin/"

# shellcheck disable=SC2046
"$copy" "$out/image" "$out/build/probe" "$out/build/cuda-check" "$out/build/ldconfig" \
	$(programs sh cat chroot cp env find grep ln ls mkdir mknod mktemp mount mv rm sed sleep sort touch true unshare)
mkdir -p "$out/image/etc/ld.so.conf.d" "$out/image/opt/app/lib" "$out/image/usr/local" "$out/image/usr/share"
echo 'include /etc/ld.so.conf.d/*.conf' >"$out/image/etc/ld.so.conf"
echo /opt/app/lib >"$out/image/etc/ld.so.conf.d/app.conf"
cp "$out/build/libdcgm.so.4.0.0" "$out/image/opt/app/lib/"
"$out/build/ldconfig" -r "$out/image"

# What the DRA driver's script needs besides.
# shellcheck disable=SC2046
"$copy" "$out/bash" $(programs bash basename date head)

# The large image adds libraries until its cache has about 900 entries.
cp -a "$out/image" "$out/large"
libdir=$(dirname "$(find "$out/large/usr" -name libc.so.6)")
for n in $(seq 100 979); do
	LC_ALL=C sed "s/libfill000/libfill$n/" "$out/build/filler" >"$libdir/libfill$n.so.1.0.0"
done
"$out/build/ldconfig" -r "$out/large"
touch "$out/done"
