package lease_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/transport"
)

const ttl = 12 * time.Second

var (
	renewedPolicy = lease.Policy{TTL: ttl, IsRenewed: true}
	fixedPolicy   = lease.Policy{TTL: ttl}
)

// A submission is a request that the test has yet to answer.
type submission struct {
	schema.Renew
	ids        schema.IDs
	onDone     func(*semaphore.Result, error)
	isCanceled atomic.Bool
}

type fixture struct {
	testutil.Assertions
	manager     *lease.Manager
	start       time.Time
	token       int64
	settings    *schema.Settings
	submissions chan *submission
	listeners   chan func(pubsub.Event)
	losses      chan error // as OnEnd reports them
}

func runInBubble(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			Assertions: testutil.Assert(t), start: time.Now(), settings: &schema.Settings{},
			submissions: make(chan *submission, 100), listeners: make(chan func(pubsub.Event), 100), losses: make(chan error, 100),
		}
		f.manager = lease.NewManager(lease.Config{
			Submit: func(_ schema.Name, request semaphore.Request, onDone func(*semaphore.Result, error)) func(error) {
				s := &submission{Renew: request.Operation.(schema.Renew), ids: request.IDs, onDone: onDone}
				f.submissions <- s
				return func(error) { s.isCanceled.Store(true) }
			},
			Subscribe: func(_ pubsub.Server, _ pubsub.Channels, listener func(pubsub.Event)) *pubsub.Subscription {
				f.listeners <- listener
				return nil
			},
			OnEnd: func(_ *lease.Lease, _ time.Duration, loss error) { f.losses <- loss },
		})
		defer f.manager.Close()
		test(f)
	})
}

func (f *fixture) newObservation() *semaphore.Observation {
	now := time.Now()
	return &semaphore.Observation{
		Stamp: now.UnixMicro(), Settings: f.settings,
		Server: &transport.Server{}, At: transport.Timestamp{Local: now, ServerMicros: now.UnixMicro()},
	}
}

func (f *fixture) newGrant(policy lease.Policy) lease.Grant {
	f.token++
	return lease.Grant{Name: "jobs", IDs: schema.Owner("l123456").BuildIDs(f.token, 2), Policy: policy, TimeLeft: policy.TTL, Observation: f.newObservation()}
}

func (f *fixture) registerLease(policy lease.Policy) *lease.Lease {
	return f.Must(f.manager.Register(f.newGrant(policy)))
}

func (f *fixture) newResult(status schema.LeaseStatus, timeLeft time.Duration) *semaphore.Result {
	return &semaphore.Result{Lease: schema.LeaseResult{Status: status, TimeLeft: timeLeft}, Observation: f.newObservation()}
}

// receiveCheck returns the next submission, and asserts its time since the start of the test.
func (f *fixture) receiveCheck(expectedTime time.Duration) *submission {
	s := f.Receive("a check", f.submissions)
	synctest.Wait()
	f.Equal("time of the check", time.Since(f.start), expectedTime)
	return s
}

func (f *fixture) assertNoCheck(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
	f.Equal("checks", len(f.submissions), 0)
}

func TestLeaseIsRenewedEveryQuarterOfItsTTL(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		l := f.registerLease(renewedPolicy)
		for i := range 8 {
			check := f.receiveCheck(time.Duration(i+1) * ttl / 4)
			f.Equal("renewal", check.Renew, schema.Renew{Permits: 2, TTL: ttl})
			check.onDone(f.newResult(schema.LeaseHeld, ttl), nil)
		}
		f.NoError(l.CheckHeld())
	})
}

func TestLeaseThatIsNotRenewedIsOnlyRead(t *testing.T) {
	for policy, interval := range map[lease.Policy]time.Duration{
		{}: 3750 * time.Millisecond, {TTL: time.Hour}: 3750 * time.Millisecond, fixedPolicy: ttl / 4, {TTL: 600 * time.Millisecond}: 250 * time.Millisecond,
	} {
		runInBubble(t, func(f *fixture) {
			f.registerLease(policy)
			f.Equal("TTL of the check", f.receiveCheck(interval).TTL, schema.KeepExpiry)
		})
	}
}

func TestContextEndsBeforeRedisCanExpireTheLease(t *testing.T) {
	for policy, margin := range map[lease.Policy]time.Duration{renewedPolicy: ttl / 6, fixedPolicy: 112 * time.Millisecond} {
		runInBubble(t, func(f *fixture) {
			l := f.registerLease(policy)
			f.Receive("the end of the context", l.Context().Done())
			f.InRange("margin", ttl-time.Since(f.start), margin, margin+time.Millisecond)
			f.Equal("time until the deadline", time.Until(l.Deadline()), 0)
			f.ErrorIs(context.Cause(l.Context()), errs.ErrLeaseLost)
			f.ErrorIs(f.Receive("OnEnd", f.losses), errs.ErrLeaseLost)
		})
	}
}

func TestFailedRenewalIsRetriedAndNamedInTheLoss(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		l := f.registerLease(renewedPolicy)
		f.receiveCheck(ttl/4).onDone(nil, errs.ErrUnavailable)
		f.receiveCheck(ttl/4 + ttl/12)
		f.Receive("the end of the context", l.Context().Done())
		f.ErrorIs(l.CheckHeld(), errs.ErrLeaseLost, errs.ErrUnavailable)
	})
}

func TestDefinitiveErrorEndsTheLeaseAndItsRenewal(t *testing.T) {
	for _, err := range []error{semaphore.ErrNotHeld, semaphore.ErrRevoked, errs.ErrWrongKind} {
		runInBubble(t, func(f *fixture) {
			l := f.registerLease(renewedPolicy)
			f.receiveCheck(ttl/4).onDone(nil, err)
			f.ErrorIs(context.Cause(l.Context()), errs.ErrLeaseLost, err)
			f.assertNoCheck(2 * ttl)
			f.Equal("calls of OnEnd", len(f.losses), 1)
		})
	}
}

func TestRestoreCoversTheTimeLeftAndAdoptsTheNewEpoch(t *testing.T) {
	for policy, ttlRange := range map[lease.Policy][2]time.Duration{
		renewedPolicy: {ttl, ttl}, fixedPolicy: {ttl * 3 / 4, ttl*3/4 + 250*time.Millisecond}, {}: {schema.NoExpiry, schema.NoExpiry},
	} {
		runInBubble(t, func(f *fixture) {
			l := f.registerLease(policy)
			f.settings = &schema.Settings{Epoch: 7}
			f.Receive("a check", f.submissions).onDone(f.newResult(schema.LeaseNeedsRestore, 0), nil)
			restore := f.Receive("a restore", f.submissions)
			f.Equal("restore, epoch and ids", []any{restore.IsRestore, restore.Epoch, restore.ids}, []any{true, int64(0), l.IDs})
			f.InRange("TTL of the restore", restore.TTL, ttlRange[0], ttlRange[1])
			restore.onDone(f.newResult(schema.LeaseReinserted, restore.TTL), nil)
			f.NoError(l.CheckHeld())
			f.Equal("epoch", l.End().Epoch, 7)
		})
	}
}

func TestLeaseFromAnEarlierEpochIsCheckedAtOnce(t *testing.T) {
	for _, isRegisteredFirst := range []bool{true, false} {
		runInBubble(t, func(f *fixture) {
			outdated := f.newGrant(renewedPolicy)
			time.Sleep(time.Millisecond)
			f.settings = &schema.Settings{Epoch: 7}
			grants := []lease.Grant{f.newGrant(renewedPolicy), outdated}
			if isRegisteredFirst {
				slices.Reverse(grants)
			}
			for _, grant := range grants {
				f.Must(f.manager.Register(grant))
			}
			f.Equal("ids of the check", f.receiveCheck(time.Millisecond).ids, outdated.IDs)
			f.assertNoCheck(ttl / 8)
		})
	}
}

func TestEndedLeaseIsNeverRestored(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		l := f.registerLease(renewedPolicy)
		check := f.receiveCheck(ttl / 4)
		f.Equal("IsFirst of two calls of End", []bool{l.End().IsFirst, l.End().IsFirst}, []bool{true, false})
		f.Equal("the check is canceled", check.isCanceled.Load(), true)
		check.onDone(f.newResult(schema.LeaseNeedsRestore, 0), nil)
		f.assertNoCheck(ttl)
		f.NoError(f.Receive("OnEnd", f.losses))
	})
}

func TestMessageEndsOnlyTheListedLease(t *testing.T) {
	for kind, expected := range map[string]error{"released": semaphore.ErrNotHeld, "revoked": semaphore.ErrRevoked, "unknown": nil} {
		runInBubble(t, func(f *fixture) {
			listed, other := f.registerLease(renewedPolicy), f.registerLease(renewedPolicy)
			f.Receive("a subscription", f.listeners)(pubsub.Event{Payload: kind + " " + string(listed.IDs.At(1))})
			f.ErrorIs(listed.CheckHeld(), expected)
			f.NoError(other.CheckHeld())
		})
	}
}

func TestEventThatMayMeanDataLossStartsChecksAtOnce(t *testing.T) {
	for event, expected := range map[pubsub.Event]int{
		{Kind: pubsub.Subscribed}: 2, {Kind: pubsub.Unsubscribed}: 2, {Payload: "check"}: 2, {Payload: "settings"}: 1, {Payload: ""}: 0,
	} {
		runInBubble(t, func(f *fixture) {
			f.registerLease(renewedPolicy)
			f.registerLease(fixedPolicy)
			f.Receive("a subscription", f.listeners)(event)
			synctest.Wait()
			f.Equal("checks", len(f.submissions), expected)
		})
	}
}

func TestMessageDuringACheckCausesAnother(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.registerLease(renewedPolicy)
		check := f.receiveCheck(ttl / 4)
		f.Receive("a subscription", f.listeners)(pubsub.Event{Payload: "check"})
		f.assertNoCheck(0)
		check.onDone(f.newResult(schema.LeaseHeld, ttl), nil)
		f.receiveCheck(ttl / 4)
	})
}

func TestBriefLeaseCostsNoSubscription(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		l := f.registerLease(renewedPolicy)
		time.Sleep(50 * time.Millisecond)
		l.End()
		f.assertNoCheck(ttl)
		f.Equal("subscriptions", len(f.listeners), 0)
	})
}

func TestLeaseIsCheckedWhenItsSemaphoreExpires(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.settings = &schema.Settings{ExpiresAt: f.start.Add(time.Second).UnixMilli()}
		f.registerLease(renewedPolicy)
		f.receiveCheck(time.Second + 2*time.Millisecond)
	})
}

func TestOnlyTheNewestReplyShortensALease(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		l := f.registerLease(fixedPolicy)
		older := f.newResult(schema.LeaseHeld, ttl)
		time.Sleep(time.Second)
		l.ApplyExtension(f.newResult(schema.LeaseHeld, time.Hour), nil)
		l.ApplyExtension(older, nil)
		f.InRange("time until the deadline", time.Until(l.Deadline()), time.Hour-time.Second, time.Hour)
		l.ApplyExtension(f.newResult(schema.LeaseHeld, time.Minute), nil)
		f.InRange("time until the deadline", time.Until(l.Deadline()), time.Minute-time.Second, time.Minute)
	})
}

func TestGrantThatHasRunOutIsLostOnArrival(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		grant := f.newGrant(renewedPolicy)
		time.Sleep(ttl * 5 / 6)
		f.Result(f.manager.Register(grant)).ErrorIs(errs.ErrLeaseLost)
	})
}

func TestCloseEndsCurrentAndLaterLeases(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		leases := []*lease.Lease{f.registerLease(renewedPolicy), f.registerLease(lease.Policy{}), f.Must(f.manager.Register(lease.Grant{}))}
		f.manager.Close()
		for _, l := range leases {
			f.Equal("the cause matches ErrClosed", errors.Is(context.Cause(l.Context()), errs.ErrClosed), true)
		}
		f.Result(f.manager.Register(f.newGrant(renewedPolicy))).ErrorIs(errs.ErrLeaseLost, errs.ErrClosed)
		f.assertNoCheck(ttl)
	})
}

func TestMaxGrantAgeLeavesTimeForARenewal(t *testing.T) {
	for policy, expected := range map[lease.Policy]time.Duration{
		{}: 0, renewedPolicy: 6999 * time.Millisecond, {TTL: 60 * time.Millisecond}: 49 * time.Millisecond, {TTL: time.Millisecond}: 1,
	} {
		testutil.Assert(t).Equal("maximum age", policy.GetMaxGrantAge(), expected)
	}
}
