#!/bin/sh
# Usage: build.sh ARCHIVE PROGRAM...
# Packs the GPU check with its probes and the programs that it tries.
set -eu
archive=$1 src=$(dirname "$0") limit=$((48 << 20))
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/gpu-check
umask 022
mkdir -p "$out/bin" "$out/probes" "$(dirname "$archive")"

commit=$(git describe --always --dirty 2>/dev/null || echo unknown)
CGO_ENABLED=0 go build -trimpath -ldflags "-s -X main.commit=$commit" -o "$out/run" "./$src"
for program; do strip -o "$out/bin/${program##*/}" "$program"; done
for probe in cuda-check graphics-check; do ${CC:-cc} -O1 -std=gnu11 -o "$out/probes/$probe" "$src/probes/$probe.c" -ldl; done
cp "$src"/probes/*.py "$out/probes/"

tar -C "$work" --owner=0 --group=0 --numeric-owner --mode=go=rX -czf "$work/archive" gpu-check
size=$(wc -c <"$work/archive")
if [ "$size" -gt $limit ]; then
	echo "The bundle has $size bytes, and its limit is $limit (48 MiB). Leave a program out, or make one smaller." >&2
	exit 1
fi
mv "$work/archive" "$archive"
echo "$archive has $((size >> 20)) MiB. On the GPU machine, as root: tar -xzf ${archive##*/} && gpu-check/run"
