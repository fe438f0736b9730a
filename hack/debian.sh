# shellcheck shell=sh
# For scripts that take files from Debian's packages and install none. They come
# from the Debian mirror that apt uses, or from DEBIAN_MIRROR and DEBIAN_RELEASE.
# It sets release, apt_source and work, a directory that goes when the script ends.

# shellcheck disable=SC2016
configured=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | grep -E '/debian/ [a-z]+$' | head -n 1)
mirror=${DEBIAN_MIRROR:-${configured% *}} release=${DEBIAN_RELEASE:-${configured#* }}
if [ -z "$mirror" ] || [ -z "$release" ]; then
	echo "No Debian mirror is configured. Set DEBIAN_MIRROR and DEBIAN_RELEASE, and install apt and debian-archive-keyring." >&2
	exit 1
fi
apt_source="deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main contrib non-free"

architectures=$(dpkg --print-architecture)
[ "$architectures" != amd64 ] || architectures=amd64,i386

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "$work/lists/partial" "$work/cache"
echo "$apt_source" >"$work/sources.list"

# apt get|cache ARGUMENT...
apt() (
	cd "$work" && tool=apt-$1 && shift &&
		"$tool" -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null \
			-o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work/cache" \
			-o APT::Architectures="$architectures" "$@"
)

# unpack DIR PACKAGE...
unpack() {
	into=$1
	shift
	[ -e "$work/lists/lock" ] || apt get update
	apt get download "$@"
	mkdir -p "$into"
	for package in "$work"/*.deb; do
		dpkg-deb -x "$package" "$into"
		rm "$package"
	done
	chmod 755 "$into"
}
