#!/bin/sh
# Usage: copy-programs.sh ROOT FILE...
# Makes ROOT a merged-/usr tree with this machine's glibc. Each program goes to
# usr/bin, with the libraries that it loads.
set -eu
root=$1
shift
mkdir -p "$root/etc" "$root/tmp"
chmod 1777 "$root/tmp"
for dir in bin sbin lib lib64; do
	mkdir -p "$root/usr/$dir"
	ln -sfn "usr/$dir" "$root/$dir"
done

copy() { mkdir -p "$root$(dirname "$1")" && cp -L "$1" "$root$1"; }
loaded_by() { ldd "$1" 2>/dev/null | sed -n 's|^[^/]*\(/[^ ]*\) (0x.*|\1|p'; }

for program; do
	cp -L "$program" "$root/usr/bin/"
	for library in $(loaded_by "$program"); do copy "$library"; done
done
# NVIDIA's libraries are linked against the parts that glibc used to keep apart.
libc=$(dirname "$(loaded_by /bin/sh | grep '/libc\.so')")
for part in libdl.so.2 libm.so.6 libpthread.so.0 libresolv.so.2 librt.so.1; do copy "$libc/$part"; done
chmod -R go-w "$root/usr" "$root/etc"
