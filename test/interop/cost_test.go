//go:build interop

package interop_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/test/redisson"
)

func TestRedissonFairnessCostsOneCheckPerScriptWithoutJava(t *testing.T) {
	newFixture(t, getSingleServer(), nil).forEachKind(func(f *interopFixture, kind redisson.Kind) {
		f.NoError(f.Redis.ConfigResetStat(f.Ctx).Err())
		stop := f.newLoad(kind, 4).startGo()
		time.Sleep(time.Second)
		stop()

		checkCount, checkTime := f.getCommandStats("pubsub|numsub")
		scripts, scriptTime := f.getCommandStats("evalsha")
		f.Logf("%d checks for Redisson subscribers took %.1f%% of the time of %d scripts", checkCount, 100*checkTime/scriptTime, scripts)
		if checkCount > scripts {
			f.Errorf("%d scripts checked for Redisson subscribers %d times", scripts, checkCount)
		}
		f.Result(f.Redis.HExists(f.Ctx, schema.Name(f.name).StateKey(), "yield").Result()).Equal(false)
	})
}

// getCommandStats returns the call count of command, and its total time in µs.
func (f *interopFixture) getCommandStats(command string) (calls int, micros float64) {
	info := f.Must(f.Redis.(*redis.Client).InfoMap(f.Ctx, "commandstats").Result())
	f.Must(fmt.Sscanf(info["Commandstats"]["cmdstat_"+command], "calls=%d,usec=%f", &calls, &micros))
	return calls, micros
}

// Redisson can stay subscribed after a wait has timed out, and so look like a waiter.
func TestIdleSubscriberHasLowThroughputCost(t *testing.T) {
	newFixture(t, getSingleServer(), nil).forEachKind(func(f *interopFixture, kind redisson.Kind) {
		subscriber := f.Redis.Subscribe(f.Ctx, f.getSemaphoreChannel())
		defer subscriber.Close()
		f.Must(subscriber.Receive(f.Ctx))

		// Run both loads concurrently, so that other load on the machine affects them equally.
		stopSubscribed := f.newLoad(kind, 4).startGo()
		stopBaseline := newFixture(f.t, f.deployment, nil).newLoad(kind, 4).startGo()
		time.Sleep(8 * time.Second)
		subscribed, baseline := len(stopSubscribed()), len(stopBaseline())

		loss := 1 - float64(subscribed)/float64(baseline)
		f.Logf("the subscriber cost %.1f%% of %d grants", 100*loss, baseline)
		if loss > 0.25 {
			f.Errorf("got %d grants with a subscriber, and %d without", subscribed, baseline)
		}
	})
}
