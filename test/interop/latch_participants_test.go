//go:build interop

package interop_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

func TestJavaCountDownsStandInForParticipants(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		latch, javaObject := f.client.Latch(f.name), f.java.Latch(f.name)
		f.Result(latch.TrySetParticipants(f.Ctx, "go", "java")).Equal(true)
		opened := f.startWaiter(schema.Name(f.name).LatchChannel(), func() error { return javaObject.Await(f.Ctx) })
		f.NoError(latch.AddParticipants(f.Ctx, "child"))
		f.Result(javaObject.GetCount(f.Ctx)).Equal(3)

		f.NoError(javaObject.CountDown(f.Ctx))
		f.ErrorIs(latch.CountDown(f.Ctx), latchkey.ErrNotFound)
		f.NoError(latch.CountDownOnce(f.Ctx, "go"))
		status := f.Must(latch.Status(f.Ctx))
		f.Equal("the count", status.Count, 1)
		f.Equal("the pending participants", status.Pending, []string{"child", "java"})
		f.Pending(opened)

		f.NoError(latch.CountDownOnce(f.Ctx, "child"))
		f.Await(opened).Must()
		f.NoError(latch.Wait(f.Ctx))
	})
}

func TestFailedLatchNeverLooksOpenToJava(t *testing.T) {
	const observationPeriod = 200 * time.Millisecond
	runInAllEnvironments(t, func(f *interopFixture) {
		latch, javaObject := f.client.Latch(f.name), f.java.Latch(f.name)
		f.Result(javaObject.TrySetCount(f.Ctx, 2)).Equal(true)
		opened := f.startWaiter(schema.Name(f.name).LatchChannel(), func() error { return javaObject.Await(f.Ctx) })
		f.NoError(latch.Fail(f.Ctx, "crashed"))
		for range 3 {
			f.NoError(javaObject.CountDown(f.Ctx))
		}
		f.Result(javaObject.GetCount(f.Ctx)).Equal(latchkey.MaxCount - 3)
		f.Result(javaObject.AwaitWithin(f.Ctx, observationPeriod)).Equal(false)
		f.Result(javaObject.TrySetCount(f.Ctx, 1)).Equal(false)
		f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrLatchFailed)
		f.Equal("the count at the failure", f.Must(latch.Status(f.Ctx)).Count, 2)

		// Java's waiters carry over to the next count.
		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		f.PendingFor(opened, observationPeriod)
		f.NoError(latch.CountDown(f.Ctx))
		f.Await(opened).Must()
	})
}

func TestJavaDeletesAndSetsFailedLatch(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		latch, javaObject := f.client.Latch(f.name), f.java.Latch(f.name)
		failAndDelete := func() {
			f.Result(latch.TrySetParticipants(f.Ctx, "a")).Equal(true)
			f.NoError(latch.Fail(f.Ctx, "crashed"))
			f.Result(javaObject.Delete(f.Ctx)).Equal(true)
		}
		failAndDelete()
		f.Result(latch.Status(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
		f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrDeleted)

		failAndDelete()
		f.Result(javaObject.TrySetCount(f.Ctx, 1)).Equal(true)
		status := f.Must(latch.Status(f.Ctx))
		f.Equal("the failure", status.Failure, "")
		f.Equal("the pending participants", status.Pending, nil)
		f.NoError(latch.CountDown(f.Ctx))
		f.NoError(latch.Wait(f.Ctx))
	})
}
