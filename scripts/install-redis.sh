#!/bin/sh
# Installs redis-server with the system's package manager, unless the tests
# already have a server to run.
set -eu

have() { command -v "$1" >/dev/null 2>&1; }

die() {
	echo "$*" >&2
	exit 1
}

run() {
	echo "+ $*"
	"$@"
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then
		run "$@"
	elif have sudo; then
		run sudo "$@"
	else
		die "There is no sudo. Run this as root, then try again: $*"
	fi
}

if [ -n "${LATCHKEY_TEST_SERVER:-}" ]; then
	have "$LATCHKEY_TEST_SERVER" || die "LATCHKEY_TEST_SERVER is $LATCHKEY_TEST_SERVER, which is not a program."
	exit 0
fi
if have redis-server; then
	exit 0
fi

echo "The tests need redis-server, which is missing. Installing it."
if have apt-get; then
	# One unreachable source fails the update, but needn't stop the install.
	as_root apt-get update -qq || true
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends redis-server
elif have dnf; then
	# Newer Fedoras ship Valkey instead, and this package gives it Redis's names.
	as_root dnf install -y redis || as_root dnf install -y valkey-compat-redis
elif have apk; then
	as_root apk add redis
elif have pacman; then
	as_root pacman -S --needed --noconfirm redis
elif have brew; then
	run brew install redis
else
	die "Found none of apt-get, dnf, apk, pacman and brew. Install redis-server, or set LATCHKEY_TEST_SERVER to its path."
fi

have redis-server || die "redis-server is still not on PATH. Set LATCHKEY_TEST_SERVER to its path, or to that of valkey-server."
echo "Installed $(redis-server --version)"
