module github.com/latchkey/latchkey/bench

go 1.27.0

require (
	github.com/bsm/redislock v0.10.0
	github.com/redis/go-redis/v9 v9.24.1
	github.com/redis/rueidis v1.0.80
	github.com/latchkey/latchkey v0.0.0
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.51.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/text v0.45.0 // indirect
)

replace github.com/latchkey/latchkey => ../
