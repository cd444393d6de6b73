#!/bin/sh
# Builds an archive of the latchkey command for each platform, with checksums.
#
#   scripts/dist.sh [OS/ARCH...]    into $DIST, by default dist/
set -eu
cd "$(dirname "$0")/.."

[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
version=$(git describe --tags --always --dirty 2>/dev/null || echo devel)
mkdir -p "${DIST:=dist}"
dist=$(cd "$DIST" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -f "$dist"/latchkey_*.tar.gz "$dist"/latchkey_*.zip

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=latchkey_${version}_${os}_$arch
	echo "Building $name"
	mkdir "$stage/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags="-s -w -X main.stampedVersion=$version" \
		-o "$stage/$name/" ./cmd/latchkey
	cp LICENSE docs/cli.md "$stage/$name"
	if [ "$os" = windows ]; then
		(cd "$stage" && zip -qr "$dist/$name.zip" "$name")
	else
		tar -czf "$dist/$name.tar.gz" -C "$stage" "$name"
	fi
done

cd "$dist"
if command -v sha256sum >/dev/null; then
	sha256sum latchkey_* >SHA256SUMS
else
	shasum -a 256 latchkey_* >SHA256SUMS
fi
