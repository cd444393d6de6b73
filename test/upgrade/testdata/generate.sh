#!/bin/sh
# Regenerates format1.json by running generate.go against the last commit that
# wrote format 1. Needs redis-server and the repository's history.
set -eu
cd "$(dirname "$0")"

commit=237030f
source_directory=$(mktemp -d)
trap 'rm -rf "$source_directory"' EXIT

git -C "$(git rev-parse --show-toplevel)" archive "$commit" | tar -x -C "$source_directory"
mkdir "$source_directory/generate"
cp generate.go "$source_directory/generate/"
go run -C "$source_directory" ./generate >"$source_directory/format1.json"
cp "$source_directory/format1.json" .
