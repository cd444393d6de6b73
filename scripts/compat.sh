#!/bin/sh
# Runs the conformance suite on the oldest and the newest supported servers,
# which it installs from conda-forge into .tools/.
set -eu
cd "$(dirname "$0")/.."

# check NAME PACKAGE VERSION. Each package holds a program of the same name.
check() {
	prefix=$PWD/.tools/$1
	server=$prefix/bin/$2
	if [ ! -x "$server" ]; then
		if ! command -v micromamba >/dev/null 2>&1; then
			echo "micromamba is needed to install $2 $3, but is not on PATH. Install it, then try again." >&2
			exit 1
		fi
		echo "Installing $2 $3 into .tools/$1"
		micromamba create -y -q -p "$prefix" -c conda-forge "$2=$3"
	fi
	"$server" --version
	LATCHKEY_TEST_SERVER=$server LATCHKEY_REQUIRE_SERVER=1 go test -count=1 -run Conformance ./test/guarantees
}

check redis-6.2 redis-server 6.2
check redis-8 redis-server 8
check valkey-9 valkey-server 9
