#!/bin/sh
# Usage: build-driver.sh VERSION DIR
# Builds the simulated driver of one version, flat in DIR, with SONAME links.
set -eu
version=$1 out=$2 src=$(dirname "$0") cc=${CC:-cc}
mkdir -p "$out"

# library NAME SONAME-SUFFIX SOURCE [FLAG...]
library() {
	name=$1 suffix=$2 source=$3
	shift 3
	$cc -O1 -shared -fPIC -DVERSION="\"$version\"" -DBRANCH="${version%%.*}" -Wl,-Bsymbolic,-soname,"$name.so.$suffix" -o "$out/$name.so.$version" -x c "$source" -x none "$@"
	[ "$suffix" = "$version" ] || ln -sf "$name.so.$version" "$out/$name.so.$suffix"
}

library libnvidia-ml 1 "$src/nvml.c"
library libcuda 1 "$src/cuda.c" -DCOMPAT_DRIVERS='"535, 550"'
library libnvidia-opencl 1 "$src/opencl.c"
library libnvidia-glcore "$version" /dev/null
for front in libGLX_nvidia libEGL_nvidia; do
	library $front 0 /dev/null -Wl,--no-as-needed "$out/libnvidia-glcore.so.$version"
done
library libnvidia-nvvm 4 /dev/null
for plain in libnvidia-ptxjitcompiler libnvidia-allocator libnvcuvid libnvidia-encode libnvidia-ngx libnvoptix; do
	library $plain 1 /dev/null
done
echo weights >"$out/nvoptix.bin"
$cc -O1 -std=gnu11 -DVERSION="\"$version\"" -o "$out/nvidia-smi" "$src/smi.c" -Wl,--wrap=__libc_start_main,--no-as-needed -l:libdl.so.2
$cc -O1 -std=gnu11 -o "$out/nvidia-cuda-mps-control" "$src/mps-control.c"
