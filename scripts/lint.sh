#!/bin/sh
# Builds, vets and lints every module, with its tests.
set -eu
cd "$(dirname "$0")/.."

version=2.16.0
tags=interop,upgrade

is_pinned() { "$1" version 2>/dev/null | grep -qF "version $version "; }

linter=golangci-lint
if ! is_pinned "$linter"; then
	linter=$PWD/.tools/golangci-lint
	if ! is_pinned "$linter"; then
		echo "Installing golangci-lint $version into .tools/"
		GOBIN=$PWD/.tools go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
	fi
fi

for module in . bench; do
	# The linter takes a module with no code for an error.
	[ -n "$(find "$module" -name '*.go')" ] || continue
	echo "Checking module $module"
	(
		cd "$module"
		go build -tags "$tags" -o /dev/null ./...
		go vet -tags "$tags" ./...
		"$linter" run --allow-serial-runners --build-tags "$tags" ./...
	)
done
