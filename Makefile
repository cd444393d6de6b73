.PHONY: test race lint compat soak interop upgrade dist screenshot redis-server

# The root module's tests, with none skipped for want of Redis, except the fault run.
test: redis-server
	LATCHKEY_REQUIRE_SERVER=1 go test -p 2 -skip TestGuaranteesHoldUnderEveryFault ./...

# All of them, with the race detector. The suites then need several times the CPU, and
# would starve each other's servers, so they run one at a time.
race: redis-server
	LATCHKEY_REQUIRE_SERVER=1 go test -race -p 1 -timeout 20m ./...

# Build, vet and lint both modules.
lint:
	scripts/lint.sh

# The conformance suite on Redis 6.2, Redis 8 and Valkey 9. Needs micromamba.
compat:
	scripts/compat.sh

# The long fault run.
soak: redis-server
	LATCHKEY_REQUIRE_SERVER=1 LATCHKEY_SOAK=1 go test -timeout 0 -v -run Soak ./test/faults

# Go and Redisson on the same objects. Needs JDK 25 and Maven 3.10.
interop: redis-server
	LATCHKEY_REQUIRE_SERVER=1 go test -tags interop -count=1 -timeout 20m ./test/interop/...

# The format-1 dump, and processes of the last format-1 build beside the current
# library. Without that build's commit, as in a shallow clone, it says that it skips those.
upgrade: redis-server
	LATCHKEY_REQUIRE_SERVER=1 go test -C test/upgrade -tags upgrade -count=1

# latchkey beside Redisson and two Go locks, for about ten minutes. Needs JDK 25 and
# Maven 3.10. Rewrites the figures in docs/performance.md, unless ARGS narrows the run.
.PHONY: bench
bench: redis-server
	go run -C bench . -docs ../docs $(ARGS)

# Archives of the command for Linux, macOS and Windows, in dist/. Needs zip.
dist:
	scripts/dist.sh

# docs/demo.svg, from a run of the demo on a pseudo-terminal. A generic font family keeps
# freeze from embedding a font. Freeze would read a piped standard input instead of the demo.
screenshot:
	go build -o .tools/latchkey ./cmd/latchkey
	TERM=xterm NO_COLOR= go run github.com/charmbracelet/freeze@v0.2.2 --execute '.tools/latchkey demo' --execute.timeout 1m \
		--font.family monospace --window --border.radius 8 --padding 20,30,10,20 --output docs/demo.svg </dev/null

redis-server:
	@scripts/install-redis.sh
