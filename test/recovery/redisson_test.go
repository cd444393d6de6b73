//go:build unix

package recovery_test

import (
	"encoding/hex"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
)

// A redisson makes the changes that Redisson's methods make to a fixture's object.
// The interop suite runs the real library.
type redisson struct{ f *testFixture }

func (r redisson) runScript(script string, args ...any) {
	r.f.Helper()
	keys := r.f.getKeys()
	if err := r.f.Redis.Eval(r.f.Ctx, script, []string{keys.CountKey(), keys.LeasesKey()}, args...).Err(); !errors.Is(err, redis.Nil) {
		r.f.NoError(err)
	}
}

func (r redisson) deleteSemaphore() { r.runScript(`redis.call('del', KEYS[1], KEYS[2])`) }

func (r redisson) addPermits(delta int) { r.runScript(`redis.call('incrby', KEYS[1], ARGV[1])`, delta) }

func (r redisson) trySetPermits(permits int) {
	r.runScript(`redis.call('setnx', KEYS[1], ARGV[1])`, permits)
}

func (r redisson) acquirePermit() {
	r.runScript(`assert(redis.call('decr', KEYS[1]) >= 0) redis.call('zadd', KEYS[2], ARGV[1], 'a-java-permit-id')`,
		time.Now().Add(time.Hour).UnixMilli())
}

// releaseLease also adds delta permits, before any holder can notice the release.
func (r redisson) releaseLease(lease *latchkey.Lease, delta int) {
	r.runScript(`assert(redis.call('zrem', KEYS[2], ARGV[1]) == 1) redis.call('incrby', KEYS[1], 1 + ARGV[2])`,
		r.f.Must(hex.DecodeString(lease.IDs()[0])), delta)
}

func (r redisson) countDown() {
	r.runScript(`local count = redis.call('decr', KEYS[1])
		if count <= 0 then redis.call('del', KEYS[1]) end
		if count == 0 then redis.call('publish', ARGV[1], 0) end`, r.f.getKeys().LatchChannel())
}

func (r redisson) deleteLatch() {
	r.runScript(`if redis.call('del', KEYS[1]) == 1 then redis.call('publish', ARGV[1], 1) end`, r.f.getKeys().LatchChannel())
}
