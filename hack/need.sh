#!/bin/sh
# Usage: need.sh FILE-OR-COMMAND:DEBIAN-PACKAGE...
# Installs each package whose file or command is missing, or says what to install.
set -eu
PATH=$PATH:/usr/sbin:/sbin
missing=
for pair; do
	command -v "${pair%:*}" >/dev/null || [ -e "${pair%:*}" ] || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
	echo "==> Installing$missing"
	apt-get update -qq || true
	# shellcheck disable=SC2086
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null && exit 0
fi
echo "Please install these packages, named as in Debian:$missing" >&2
exit 1
