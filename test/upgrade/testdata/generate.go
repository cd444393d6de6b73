// Command generate starts a Redis server, creates every kind of format-1 object
// and field on it, and prints a dump of its keys as JSON. It compiles only inside
// a checkout of commit 237030f: run generate.sh.
//
// In the dump, "%" and bytes outside printable ASCII are percent-encoded. "leases"
// has the ids and tokens that the released API returned, by object and role.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testenv"
)

type dump struct {
	ServerTime time.Time              `json:"server_time"`
	Leases     map[string]leaseRecord `json:"leases"`
	Keys       []keyRecord            `json:"keys"`
}

type leaseRecord struct {
	IDs   []string `json:"ids"`
	Token int64    `json:"token"`
}

// A keyRecord's Value is a string, an array for a set, or an object for a hash or
// a sorted set (member to score). PTTL is -1 for a key without a TTL.
type keyRecord struct {
	Key   string `json:"key"`
	Type  string `json:"type"`
	PTTL  int64  `json:"pttl"`
	Value any    `json:"value"`
}

var ctx = context.Background()

type generator struct {
	rdb                *redis.Client
	alice, bob, waiter *latchkey.Client
	leases             map[string]leaseRecord
}

func main() {
	var program testenv.Program
	defer program.Close()
	rdb := testenv.StartServer(&program).Client()
	newClient := func(label string) *latchkey.Client { return must(latchkey.New(rdb, latchkey.WithLabel(label))) }
	// The clients are not closed, so that their leases and waiters are in the dump.
	g := generator{rdb, newClient("alice"), newClient("bob"), newClient("waiter"), map[string]leaseRecord{}}

	g.createCounters()
	g.createLatches()
	g.createLeaseSemaphores()
	g.createSpecialNames()
	g.createRedissonState()
	g.createWaiters()

	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	panicOnError(encoder.Encode(g.readDump()))
}

func (g generator) createCounters() {
	panicOnError(g.alice.Semaphore("counter", latchkey.WithInitialPermits(10)).Acquire(ctx, 3))
	must(g.alice.Semaphore("counter-ttl").TrySetPermitsFor(ctx, 5, time.Hour))
	panicOnError(g.alice.Semaphore("counter-negative", latchkey.WithInitialPermits(2)).AddPermits(ctx, -6))
	panicOnError(g.alice.Semaphore("counter-released").Release(ctx, 4))

	deleted := g.alice.Semaphore("counter-deleted")
	must(deleted.TrySetPermits(ctx, 3))
	panicOnError(deleted.Delete(ctx))
}

// acquire takes a lease on sem, and records it under the semaphore's name and role.
func (g generator) acquire(sem *latchkey.LeaseSemaphore, role string, weight int64, opts ...latchkey.LeaseOption) *latchkey.Lease {
	lease := must(sem.Acquire(ctx, weight, opts...))
	g.leases[escape(sem.Name()+"/"+role)] = leaseRecord{lease.IDs(), lease.Token()}
	return lease
}

func (g generator) createLeaseSemaphores() {
	create := func(name string, permits int64, opts ...latchkey.SemaphoreOption) *latchkey.LeaseSemaphore {
		return g.alice.LeaseSemaphore(name, append(opts, latchkey.WithInitialPermits(permits))...)
	}

	// The label of a short lease is in its client's deduplication record. Those of
	// long and resumed leases are in the labels hash.
	sem := create("leases", 10)
	renewed := g.acquire(sem, "renewed", 1)
	g.acquire(g.bob.LeaseSemaphore("leases"), "fixed", 3, latchkey.WithFixedTTL(time.Hour))
	g.acquire(sem, "permanent", 1, latchkey.WithoutExpiry())
	ids := g.acquire(sem, "resumed", 2).Detach()
	must(g.bob.LeaseSemaphore("leases").Resume(ctx, ids, latchkey.WithFixedTTL(2*time.Minute)))
	for deadline := renewed.Deadline(); !renewed.Deadline().After(deadline); {
		time.Sleep(10 * time.Millisecond)
	}

	sem = create("leases-resized", 4)
	g.acquire(sem, "held", 3, latchkey.WithoutExpiry())
	panicOnError(sem.SetPermits(ctx, 2))

	sem = create("leases-paused", 4)
	panicOnError(sem.Do(ctx, 1, context.Cause))
	panicOnError(sem.SetPermits(ctx, 0))

	sem = create("leases-ttl", 2)
	g.acquire(sem, "held", 1, latchkey.WithoutExpiry())
	panicOnError(sem.Expire(ctx, time.Hour))

	panicOnError(create("leases-idle", 2, latchkey.WithIdleExpiry(time.Hour)).Do(ctx, 1, context.Cause))
	g.acquire(create("leases-idle-held", 1, latchkey.WithIdleExpiry(time.Second)), "held", 1, latchkey.WithoutExpiry())

	sem = create("leases-idle-off", 2, latchkey.WithIdleExpiry(time.Hour))
	panicOnError(sem.Do(ctx, 1, context.Cause))
	panicOnError(sem.Persist(ctx))

	// No later call reclaims this lease, so it is still stored after it has expired.
	g.acquire(create("leases-expired", 2), "expired", 2, latchkey.WithFixedTTL(50*time.Millisecond)).Detach()
	time.Sleep(100 * time.Millisecond)

	sem = create("leases-deleted", 2)
	g.acquire(sem, "lost", 1, latchkey.WithoutExpiry()).Detach()
	panicOnError(sem.Delete(ctx))
}

func (g generator) createLatches() {
	join := func(name string, count int64, run string) *latchkey.Latch {
		return g.alice.Latch(name, latchkey.WithInitialCount(count, run))
	}

	// Run "opened" reaches zero, and run "current" replaces run "aborted".
	panicOnError(join("latch-runs", 1, "opened").CountDown(ctx))
	panicOnError(join("latch-runs", 2, "aborted").CountDown(ctx))
	for _, id := range []string{"shard-1", "shard-\xff"} {
		panicOnError(join("latch-runs", 4, "current").CountDownOnce(ctx, id))
	}

	panicOnError(join("latch-open", 1, "opened").CountDown(ctx))

	for _, name := range []string{"latch", "latch-ttl", "latch-deleted", "latch-expired"} {
		must(g.alice.Latch(name).TrySetCount(ctx, 3))
		panicOnError(g.alice.Latch(name).CountDownOnce(ctx, "shard-1"))
	}
	panicOnError(g.alice.Latch("latch-ttl").Expire(ctx, time.Hour))
	panicOnError(g.alice.Latch("latch-deleted").Delete(ctx))
	panicOnError(g.alice.Latch("latch-expired").Expire(ctx, 10*time.Millisecond))
}

func (g generator) createSpecialNames() {
	for _, name := range []string{"app:{tenant}:jobs", "open{brace", "binary \x00\xff\n%d"} {
		g.acquire(g.alice.LeaseSemaphore(name, latchkey.WithInitialPermits(3)), "held", 1, latchkey.WithFixedTTL(time.Hour))
	}
}

// createRedissonState imitates a Redisson holder and a Redisson waiter. A release
// while that waiter is subscribed writes the state field "turn".
func (g generator) createRedissonState() {
	const name = "leases-redisson"
	sem := g.alice.LeaseSemaphore(name, latchkey.WithInitialPermits(2))
	held := must(sem.Acquire(ctx, 1))

	const id = "\x01redisson-permit"
	expiry := must(g.rdb.Time(ctx).Result()).Add(time.Hour)
	must(g.rdb.Decr(ctx, name).Result())
	must(g.rdb.ZAdd(ctx, "{"+name+"}:timeout", redis.Z{Score: float64(expiry.UnixMilli()), Member: id}).Result())
	g.leases[name+"/redisson"] = leaseRecord{IDs: []string{fmt.Sprintf("%x", id)}}

	must(g.rdb.Subscribe(ctx, "redisson_sc:{"+name+"}").Receive(ctx))
	next := g.waiter.LeaseSemaphore(name).AcquireAsync(ctx, 1)
	time.Sleep(200 * time.Millisecond) // for the waiter to subscribe
	panicOnError(held.Release(ctx))
	panicOnError(must(next.Result()).Release(ctx))
	must(g.rdb.HGet(ctx, "{"+name+"}:latchkey", "turn").Result())
}

func (g generator) createWaiters() {
	g.acquire(g.alice.LeaseSemaphore("leases-queue", latchkey.WithInitialPermits(3)), "held", 2, latchkey.WithoutExpiry())
	for _, client := range []*latchkey.Client{g.waiter, g.bob} {
		sem := client.LeaseSemaphore("leases-queue")
		for _, weight := range []int64{2, 2, 1} {
			sem.AcquireAsync(ctx, weight)
		}
		must(sem.QueueLength(ctx))
	}

	missing := g.waiter.Semaphore("counter-missing")
	missing.AcquireAsync(ctx, 2)
	must(missing.QueueLength(ctx))

	latch := g.waiter.Latch("latch")
	latch.WaitAsync(ctx)
	must(latch.Count(ctx))
}

// readDump reads all keys and the server's time in one transaction.
func (g generator) readDump() dump {
	keys := slices.Sorted(slices.Values(must(g.rdb.Keys(ctx, "*").Result())))
	records := make([]keyRecord, len(keys))
	values, ttls := make([]redis.Cmder, len(keys)), make([]*redis.Cmd, len(keys))
	tx := g.rdb.TxPipeline()
	serverTime := tx.Time(ctx)
	for i, key := range keys {
		records[i] = keyRecord{Key: escape(key), Type: must(g.rdb.Type(ctx, key).Result())}
		ttls[i] = tx.Do(ctx, "PTTL", key)
		switch records[i].Type {
		case "string":
			values[i] = tx.Get(ctx, key)
		case "set":
			values[i] = tx.SMembers(ctx, key)
		case "hash":
			values[i] = tx.HGetAll(ctx, key)
		case "zset":
			values[i] = tx.ZRangeWithScores(ctx, key, 0, -1)
		default:
			log.Panicf("key %q has the unsupported type %s", key, records[i].Type)
		}
	}
	must(tx.Exec(ctx))
	for i := range records {
		records[i].PTTL, records[i].Value = must(ttls[i].Int64()), encodeValue(values[i])
	}
	return dump{serverTime.Val().UTC(), g.leases, records}
}

func encodeValue(reply redis.Cmder) any {
	switch reply := reply.(type) {
	case *redis.StringSliceCmd:
		var members []string
		for _, member := range reply.Val() {
			members = append(members, escape(member))
		}
		return slices.Sorted(slices.Values(members))
	case *redis.MapStringStringCmd:
		fields := map[string]string{}
		for field, value := range reply.Val() {
			fields[escape(field)] = escape(value)
		}
		return fields
	case *redis.ZSliceCmd:
		scores := map[string]int64{}
		for _, z := range reply.Val() {
			scores[escape(z.Member.(string))] = int64(z.Score)
		}
		return scores
	}
	return escape(reply.(*redis.StringCmd).Val())
}

func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '%' {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		log.Panic(err)
	}
}
