//go:build unix

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/transport"
)

const flushAll = "FLUSHALL"

// serverLossFaults lose all of a server's data, or its latest writes.
var serverLossFaults = []fault{
	{"restart empty", highWeight, func(c *faultContext) { c.restartFrom(nil) }},
	{"restart from an old snapshot", highWeight, func(c *faultContext) {
		snapshot := c.takeSnapshot()
		c.sleepBetween(100*time.Millisecond, time.Second)
		c.restartFrom(snapshot)
	}},
	{flushAll, highWeight, (*faultContext).flushServer},
}

// keyLossFaults can remove a deduplication record by itself, so they are never combined
// with a fault that causes retries.
var keyLossFaults = []fault{
	{"delete one key of each object", 2 * highWeight, (*faultContext).deleteKeys},
	{"evict keys", highWeight, (*faultContext).evictKeys},
}

// evictionArgs declare eviction from the start, as a managed service does. evictKeys
// lowers the limit.
var evictionArgs = []string{"--maxmemory", defaultMaxMemory, "--maxmemory-policy", "volatile-lru"}

const defaultMaxMemory = "1gb"

// waitForRecoveryWindow lets grants resume, since only a grant can pass the limit.
func (c *faultContext) waitForRecoveryWindow() {
	c.sleepBetween(transport.RecoveryWindow, transport.RecoveryWindow+500*time.Millisecond)
}

func (c *faultContext) flushServer() {
	c.losesData, c.outageStartedAt = true, never
	c.NoError(c.admins[c.server].FlushAll(c.Ctx).Err())
}

func (c *faultContext) getSnapshotPath() string {
	return filepath.Join(c.Must(c.admins[c.server].ConfigGet(c.Ctx, "dir").Result())["dir"], "dump.rdb")
}

func (c *faultContext) takeSnapshot() []byte {
	c.NoError(c.admins[c.server].Save(c.Ctx).Err())
	return c.Must(os.ReadFile(c.getSnapshotPath()))
}

// restartFrom restarts the primary from snapshot, or empty if that is nil. No failover
// has time to start, so a replica loses its data too.
func (c *faultContext) restartFrom(snapshot []byte) {
	path := c.getSnapshotPath()
	c.losesData, c.outageStartedAt = true, now()
	c.server.Kill()
	c.NoError(os.RemoveAll(path))
	if snapshot != nil {
		c.NoError(os.WriteFile(path, snapshot, 0o600))
	}
	c.sleepBetween(0, 300*time.Millisecond)
	c.server.Restart()
}

// deleteKeys deletes a random key of each semaphore, and of the latest latches.
func (c *faultContext) deleteKeys() {
	c.outageStartedAt, c.deletedKeys = never, map[string]instant{}
	for _, o := range c.objects {
		if o.IsSeries {
			at := now()
			c.deleteRandomKey(o.getLatchName(at), false)
			c.deleteRandomKey(o.getLatchName(at-seriesInterval), false)
		} else {
			c.deleteRandomKey(o.Name, true)
		}
	}
	c.losesData = len(c.deletedKeys) > 0
	c.skipped = !c.losesData
}

// deleteIfLeased deletes KEYS[1] unless the lease set KEYS[2] is empty.
var deleteIfLeased = redis.NewScript(`return redis.call('ZCARD', KEYS[2]) > 0 and redis.call('DEL', KEYS[1]) or 0`)

func (c *faultContext) deleteRandomKey(objectName string, hasLeases bool) {
	name, admin := schema.Name(objectName), c.admins[c.getPrimary(objectName)]
	keys := append(c.Must(admin.Keys(c.Ctx, "{"+objectName+"}*").Result()), name.CountKey())
	slices.Sort(keys)
	c.random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	// Deduplication records outnumber the other keys, so only one is a candidate.
	if i := slices.IndexFunc(keys, dedupKeyPattern.MatchString); i >= 0 {
		record := keys[i]
		keys = slices.DeleteFunc(keys, dedupKeyPattern.MatchString)
		keys = slices.Insert(keys, c.random.IntN(len(keys)+1), record)
	}
	for _, key := range keys {
		startedAt := now()
		var deletedCount int64
		if hasLeases && key == name.CountKey() {
			// Without a lease, a missing count is what Redisson's delete leaves.
			deletedCount = c.Must(deleteIfLeased.Run(c.Ctx, admin, []string{key, name.LeasesKey()}).Int64())
		} else {
			deletedCount = c.Must(admin.Del(c.Ctx, key).Result())
		}
		if deletedCount > 0 {
			c.deletedKeys[key], c.details = startedAt, append(c.details, key)
			return
		}
	}
}

// evictKeys fills the primary with cache entries until it has evicted other keys too.
func (c *faultContext) evictKeys() {
	const freeBytes, entryBytes, entryCount, entriesPerPipeline = 4 << 20, 32 << 10, 400, 20
	admin := c.admins[c.server]
	policy := []string{"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"}[c.random.IntN(4)]
	usedBytes := c.readInfoField("Memory", "used_memory")
	evictedBefore := c.readInfoField("Stats", "evicted_keys")
	c.NoError(admin.ConfigSet(c.Ctx, "maxmemory-policy", policy).Err())
	c.NoError(admin.ConfigSet(c.Ctx, "maxmemory", fmt.Sprint(usedBytes+freeBytes)).Err())

	keys, value := make([]string, entryCount), strings.Repeat("x", entryBytes)
	for i := range keys {
		keys[i] = fmt.Sprintf("cache:{%s}:%d", c.objectName, i)
	}
	for chunk := range slices.Chunk(keys, entriesPerPipeline) {
		pipe := admin.Pipeline()
		for _, key := range chunk {
			pipe.Set(c.Ctx, key, value, 48*time.Hour) // volatile-ttl evicts latchkey's keys first
		}
		c.Must(pipe.Exec(c.Ctx))
		time.Sleep(20 * time.Millisecond)
	}
	c.NoError(admin.ConfigSet(c.Ctx, "maxmemory", defaultMaxMemory).Err())
	evictedEntries := entryCount - int(c.Must(admin.Del(c.Ctx, keys...).Result()))
	evictedOthers := c.readInfoField("Stats", "evicted_keys") - evictedBefore - evictedEntries

	c.outageStartedAt, c.losesData, c.skipped = never, evictedOthers > 0, evictedOthers == 0
	c.details = append(c.details, fmt.Sprintf("%s evicted %d keys", policy, evictedOthers))
}

func (c *faultContext) readInfoField(section, field string) int {
	return mustParseInt([]byte(c.Must(c.admins[c.server].InfoMap(c.Ctx, section).Result())[section][field]))
}
