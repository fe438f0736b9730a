#!/bin/sh
# Usage: check-gpu.sh PLUGIN CUDA-CHECK
# Tries the product on this machine's own GPU, and compares it with what the
# host reports. It exits with 0 if every step passed, 1 if one failed, and 3 if
# the machine did not allow them all.
set -u
plugin=$1 cuda_check=$2 status=0
step() { printf '\n==> %s\n' "$*"; }
failed() { echo "FAILED: $*"; status=1; }
not_allowed() { echo "NOT ALLOWED: $*"; [ $status = 1 ] || status=3; }
verdict() {
	printf '\n'
	case $status in 0) echo "Every step passed." ;; 1) echo "A step failed." ;; *) echo "No step failed, but the machine did not allow them all." ;; esac
	exit $status
}
uuids() { grep -oE '(GPU|MIG)-[0-9a-f-]{36}' | sort -u; }
compare() { if [ -n "$2" ] && [ "$2" = "$expected" ]; then echo "PASSED: $1"; else failed "$1: got [$2], want [$expected]"; fi; }

# run_driver BIN LIB: the real programs, through the given directories.
run_driver() {
	step "nvidia-smi from $1"
	listing=$(LD_LIBRARY_PATH=$2 "$1/nvidia-smi" -L 2>&1)
	echo "$listing"
	compare "nvidia-smi lists the host's GPUs" "$(echo "$listing" | uuids)"
	step "A CUDA call through $2"
	answer=$(LD_LIBRARY_PATH=$2 "$cuda_check" 2>&1)
	echo "$answer"
	case $answer in "CUDA works"*"$2"/*) echo "PASSED: CUDA" ;; *) failed "CUDA" ;; esac
}

# The second half runs in a mount namespace of its own, so the host keeps no mount.
if [ $# = 4 ]; then
	work=$3 expected=$4
	# Shared only within this namespace. cleanup refuses to work where it is not.
	mount --make-rshared /
	set -- --state-dir "$work/state" --cdi-dir "$work/cdi"
	if "$plugin" cdi generate "$@"; then
		for usr in "$work"/state/generations/*/usr; do run_driver "$usr/bin" "$usr/lib64"; done
	else
		failed "publishing"
	fi
	"$plugin" cleanup "$@" >/dev/null || failed "cleanup"
	exit $status
fi

step "Discovery"
if [ ! -e /proc/driver/nvidia/version ] && [ ! -e /sys/module/nvidia/version ]; then
	not_allowed "this machine has no NVIDIA kernel module loaded, so no step can run"
	verdict
fi
found=$("$plugin" discover) || { failed "discovery"; verdict; }
echo "$found"
source_of() { echo "$found" | sed -n "s|^$1  *$2[^ ]*  *\(/.*\)/[^/]*\$|\1|p"; }
bin=$(source_of program nvidia-smi) lib=$(source_of library libnvidia-ml)

step "What the host reports"
host=$(nvidia-smi -L 2>&1 || LD_LIBRARY_PATH=$lib "$bin/nvidia-smi" -L 2>&1)
echo "$host"
expected=$(echo "$host" | uuids)

step "NVML, in the plugin's child process"
case $found in *"from procfs alone"*) failed "NVML did not answer" ;; *) echo "PASSED: NVML answers" ;; esac
# In a container, procfs may also list GPUs that the machine was not given.
compare "discovery has the host's GPUs" "$(echo "$found" | uuids | grep -F "$expected")"

step "Publishing"
if unshare --mount true 2>/dev/null; then
	work=$(mktemp -d)
	unshare --mount sh "$0" "$plugin" "$cuda_check" "$work" "$expected" || status=1
	rm -rf "$work"
else
	not_allowed "it needs root and a mount namespace; trying the discovered files in place instead"
	run_driver "$bin" "$lib"
fi

verdict
