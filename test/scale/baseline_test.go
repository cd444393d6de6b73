package scale_test

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// heapTolerance allows for pooled connections and the runtime's timer heap.
	heapTolerance byteCount = 2 << 20

	idleExpiry = time.Second
	// maxTTL is the retention of ten minutes after a single-use name expires.
	maxTTL = idleExpiry + 10*time.Minute
	// maxEvents is how many events the state hash keeps, each in a field.
	maxEvents = 100
)

// reserveGoroutines preallocates n goroutine descriptors. The runtime never frees them,
// so a later burst of timers would otherwise be measured as a leak.
func reserveGoroutines(n int) {
	var all sync.WaitGroup
	started := make(chan struct{})
	for range n {
		all.Go(func() { <-started })
	}
	close(started)
	all.Wait()
}

// A byteCount is a number of bytes.
type byteCount int64

func (s byteCount) String() string { return fmt.Sprintf("%.1f MB", float64(s)/1e6) }

// usage is live heap and goroutines in this process, and the server's data.
type usage struct {
	client, server byteCount
	goroutines     int
}

func (f *testFixture) readUsage() usage {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	used, err := strconv.ParseInt(f.readInfo("Memory")["used_memory"], 10, 64)
	f.NoError(err)
	return usage{byteCount(stats.HeapAlloc), byteCount(used), runtime.NumGoroutine()}
}

func (f *testFixture) readUsageAboveBaseline() usage {
	now := f.readUsage()
	return usage{now.client - f.baseline.client, now.server - f.baseline.server, now.goroutines - f.baseline.goroutines}
}

// recordPeak stores the current usage. A case calls it when its backlog is largest.
func (f *testFixture) recordPeak() {
	// A finished future's cleanup keeps its call for one more garbage collection.
	runtime.GC()
	time.Sleep(100 * time.Millisecond)
	f.peak = f.readUsageAboveBaseline()
}

func (f *testFixture) readInfo(section string) map[string]string {
	sections, err := f.admin.InfoMap(f.Ctx, section).Result()
	f.NoError(err)
	return sections[section]
}

// waitForBaseline waits until the open clients return to their initial usage. It then
// asserts that the server has only an idle semaphore and keys that expire within maxTTL.
func (f *testFixture) waitForBaseline() (residual usage) {
	f.Helper()
	f.WaitUntilNoError("resource usage at its baseline", func() error {
		time.Sleep(200 * time.Millisecond) // each poll runs a garbage collection
		residual = f.readUsageAboveBaseline()
		channels, err := f.admin.PubSubChannels(f.Ctx, "*").Result()
		return errors.Join(err,
			errorUnless(residual.client < heapTolerance, "the heap is %v above its baseline", residual.client),
			errorUnless(residual.goroutines <= 0, "%d goroutines leaked", residual.goroutines),
			errorUnless(len(channels) == 0, "%d channels are still subscribed", len(channels)))
	})

	state, err := f.admin.HLen(f.Ctx, jobs.StateKey()).Result()
	f.NoError(errors.Join(err, errorUnless(state < 10+maxEvents, "the idle semaphore's state has %d fields", state)))
	f.assertPersistentKeyCount(f.admin.Exists(f.Ctx, jobs.CountKey(), jobs.StateKey(), jobs.HeaderKey()).Val())
	f.NoError(f.client.Delete(f.Ctx, string(jobs)))
	f.assertPersistentKeyCount(0)
	f.assertTTLsBounded()
	return residual
}

func (f *testFixture) assertPersistentKeyCount(expected int64) {
	f.Helper()
	var all, expiring int64
	_, err := fmt.Sscanf(f.readInfo("Keyspace")["db0"], "keys=%d,expires=%d", &all, &expiring)
	f.NoError(errors.Join(err, errorUnless(all-expiring == expected, "%d keys have no TTL, expected %d", all-expiring, expected)))
}

// assertTTLsBounded samples about 10,000 keys in SCAN order.
func (f *testFixture) assertTTLsBounded() {
	f.Helper()
	sample, _, err := f.admin.Scan(f.Ctx, 0, "*", 10_000).Result()
	f.NoError(err)
	pipe := f.admin.Pipeline()
	ttls := make([]*redis.DurationCmd, len(sample))
	for i, key := range sample {
		ttls[i] = pipe.PTTL(f.Ctx, key)
	}
	_, err = pipe.Exec(f.Ctx)
	f.NoError(err)
	for i, ttl := range ttls {
		f.NoError(errorUnless(ttl.Val() <= maxTTL, "the TTL of %q is %v, above maxTTL", sample[i], ttl.Val()))
	}
}
