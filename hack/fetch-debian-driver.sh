#!/bin/sh
# Usage: fetch-debian-driver.sh DIR
# Unpacks Debian's NVIDIA user space into DIR, as a test input. Nothing is
# installed. It comes from this machine's Debian mirror, or from DEBIAN_MIRROR
# and DEBIAN_RELEASE.
set -eu
out=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck disable=SC2016
configured=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | grep -E '/debian/ [a-z]+$' | head -n 1)
mirror=${DEBIAN_MIRROR:-${configured% *}} release=${DEBIAN_RELEASE:-${configured#* }}
if [ -z "$mirror" ] || [ -z "$release" ]; then
	echo "No Debian mirror is configured. Set DEBIAN_MIRROR and DEBIAN_RELEASE, and install apt and debian-archive-keyring." >&2
	exit 1
fi

mkdir -p "$work/lists/partial" "$work/cache" "$work/root"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release non-free" >"$work/sources.list"
apt() {
	(cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" "$@")
}
apt update
apt download nvidia-smi nvidia-driver-bin nvidia-cuda-mps libcuda1 libcudadebugger1 libnvcuvid1 libnvoptix1 \
	libnvidia-ml1 libnvidia-allocator1 libnvidia-api1 libnvidia-cfg1 libnvidia-encode1 libnvidia-fbc1 libnvidia-ngx1 \
	libnvidia-nvvm4 libnvidia-opticalflow1 libnvidia-pkcs11-openssl3 libnvidia-ptxjitcompiler1 libnvidia-rtcore \
	libegl-nvidia0 libgles-nvidia1 libgles-nvidia2 libglx-nvidia0 libnvidia-eglcore libnvidia-glcore libnvidia-glvkspirv \
	nvidia-egl-icd nvidia-opencl-common nvidia-opencl-icd nvidia-vdpau-driver nvidia-vulkan-common
for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/root"; done
chmod 755 "$work/root"
rm -rf "$out"
mv "$work/root" "$out"
