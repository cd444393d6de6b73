package transport

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestAmbiguousAttemptIsRepeatedWithItsSequenceNumber(t *testing.T) {
	for name, fail := range map[string]func(*request){
		"disconnect":  (*request).disconnect,
		"no reply":    func(*request) {},
		"proxy error": func(r *request) { r.sendError("ERR upstream failure") },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(f *fixture) {
				s := f.startSource("jobs")
				first, sentAt := f.receiveRequest(), time.Now()
				fail(first)
				// A rejection says nothing of the first attempt.
				f.receiveRequest().sendError("READONLY You can't write against a read only replica.")
				last := f.receiveRequest()
				f.Equal("sequence number", last.getSequence(), first.getSequence())
				// A retry by go-redis would hide that the first attempt may have taken effect.
				f.ErrorIs(s.LastError(), errs.ErrUnavailable)

				last.sendResults(fmt.Sprint("duplicate ", sentAt.UnixMicro(), " 0 -1"))
				reply := f.receiveOutcome(s)
				f.Equal("body", reply.Body, "0 -1")
				f.InRange("error of AppliedAt", sentAt.Sub(reply.AppliedAt.Local), -time.Microsecond, time.Microsecond)
				f.NoError(s.LastError())
			})
		})
	}
}

func TestBatchThatDidNotRunIsReturnedToItsSource(t *testing.T) {
	for _, reject := range []func(*request){
		func(r *request) { r.sendError("LOADING Redis is loading the dataset in memory") },
		func(r *request) { r.sendResults("expired ") },
		func(r *request) { r.sendResults("recovering 50") },
	} {
		runInBubble(t, func(f *fixture) {
			s := f.startSource("jobs")
			first := f.receiveRequest()
			reject(first)
			f.Equal("outcome", f.receiveOutcome(s), outcome{isNotApplied: true})
			s.addBatch(s.Schedule)
			f.Equal("the sequence number grows", f.receiveRequest().getSequence() > first.getSequence(), true)
		})
	}
}

func TestFailureIsUnconfirmedOnlyAfterAnAmbiguousAttempt(t *testing.T) {
	for _, c := range []struct {
		isAmbiguous bool
		result      string
		expected    error
	}{{false, "refused type", errs.ErrWrongKind}, {true, "refused type", errs.ErrWrongKind}, {true, "expired ", errs.ErrUnconfirmed}} {
		runInBubble(t, func(f *fixture) {
			s := f.startSource("jobs")
			if c.isAmbiguous {
				f.receiveRequest().disconnect()
			}
			f.receiveRequest().sendResults(c.result)
			err := f.receiveOutcome(s).err
			f.ErrorIs(err, c.expected)
			f.Equal("matches ErrUnconfirmed", errors.Is(err, errs.ErrUnconfirmed), c.isAmbiguous)
		})
	}
}

func TestMissingScriptIsSentAsSource(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startSource("jobs")
		f.receiveRequest().sendError("NOSCRIPT No matching script. Please use EVAL.")
		f.Equal("command", f.receiveRequest().args[:2], []string{"eval", testScript.Source})
	})
}

func TestPipelineCarriesEachSourceOnce(t *testing.T) {
	var streams []*Stream
	for _, script := range []*scripts.Script{testScript, testScript, scripts.New("return 2"), testScript} {
		streams = append(streams, &Stream{batch: Batch{Script: script}, needsSource: true})
	}
	var names []string
	for _, c := range packCommands(nil, streams, true) {
		names = append(names, c.build(scriptContext{}).Name())
	}
	testutil.Assert(t).Equal("commands", names, []string{"eval", "evalsha", "eval", "evalsha"})
}

func TestDenialIsPermanentOnlyBeforeTheFirstSuccess(t *testing.T) {
	const denial = "NOPERM No permissions to access a key"
	runInBubble(t, func(f *fixture) {
		warm := f.newWarmSource("warm")
		warm.addBatch(warm.Schedule)
		f.receiveRequest().sendError(denial)
		f.Equal("outcome", f.receiveOutcome(warm), outcome{isNotApplied: true})
		cold := f.startSource("cold")
		f.receiveRequest().sendError(denial)
		f.ErrorIs(f.receiveOutcome(cold).err, errs.ErrUnavailable)
	})
}

func TestNoBatchIsBuiltWhileTheServerIsUnreachable(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.isDown.Store(true)
		s := f.startSource("jobs")
		time.Sleep(time.Minute)
		f.ErrorIs(s.LastError(), errs.ErrUnavailable, syscall.ECONNREFUSED)
		f.Equal("the batch is still to be built", s.hasWork.Load(), true)
		f.isDown.Store(false)
		f.Timeout = 100 * time.Millisecond
		f.receiveRequest()
	})
}

func TestInterruptEndsAnInlineRoundTripAndTheBatchIsSentAgain(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		s := f.newWarmSource("jobs")
		inline := testutil.RunAsync(func() error { s.addBatch(s.SendInline); return nil })
		first := f.receiveRequest()
		f.PendingFor(inline, 100*time.Millisecond)
		s.Interrupt()
		f.Timeout = 20 * time.Millisecond
		f.Await(inline)
		f.Equal("sequence number", f.receiveRequest().getSequence(), first.getSequence())
	})
}

func TestPackedBatchesGetTheirOwnResults(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		a, b := f.newWarmSource("a"), f.newWarmSource("b")
		synctest.Wait()
		a.hasWork.Store(true)
		b.addBatch(func() {
			pool := f.dispatcher.single.calls
			pool.mu.Lock()
			defer pool.mu.Unlock()
			pool.ready = append(pool.ready, a.Stream, b.Stream)
			pool.wakeWorker()
		})
		packed := f.receiveRequest()
		f.Equal("keys", packed.args[2:5], []string{"2", "a", "b"})
		packed.sendResults("ok 7", "single ")
		f.Equal("reply to a", f.receiveOutcome(a).Body, "7")
		single := f.receiveRequest()
		f.Equal("key and sequence number", []string{single.args[3], single.getSequence()}, []string{"b", packed.getSequence()})
	})
}

func TestOnlySmallBatchesWithRecordsAndOneScriptArePacked(t *testing.T) {
	streamsByLetter := map[rune]*Stream{
		's': {hasRecord: true, batch: Batch{Script: testScript}},
		'n': {batch: Batch{Script: testScript}},
		'l': {hasRecord: true, batch: Batch{Script: testScript, Work: maxPackedWork + 1}},
		'o': {hasRecord: true, batch: Batch{Script: scripts.Latch()}},
	}
	for letters, expected := range map[string][]int{
		"sss": {3}, "snss": {1, 1, 2}, "lss": {1, 2}, "ssoo": {2, 2}, strings.Repeat("s", batchesPerCommand+1): {batchesPerCommand, 1},
	} {
		var streams []*Stream
		for _, letter := range letters {
			streams = append(streams, streamsByLetter[letter])
		}
		var sizes []int
		for _, c := range packCommands(nil, streams, true) {
			sizes = append(sizes, len(c.streams))
		}
		testutil.Assert(t).Equal("batches per command for "+letters, sizes, expected)
		testutil.Assert(t).Equal("commands without packing", len(packCommands(nil, streams, false)), len(streams))
	}
}

func FuzzOnlyAKnownStatusIsAResult(f *testing.F) {
	for _, line := range []string{"ok 0 -1", "duplicate 17 0", "duplicate x", "expired ", "recovering -1", "refused value", "OK", ""} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		assert := testutil.Assert(t)
		if result, err := parseBatchResult(line, 20); err != nil {
			assert.ErrorIs(err, schema.ErrMalformed)
		} else {
			assert.InRange("retryAfter", result.retryAfter, 0, 1<<62)
			known := []batchStatus{statusOK, statusDuplicate, statusExpired, statusRecovering, statusRefused, statusSingle}
			assert.Equal("the status is known", slices.Contains(known, result.status), true)
		}
	})
}

// CheckOpen relies on the order in which go-redis validates a request for an auto-pipeliner.
func TestCheckOpenDetectsAClosedClient(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		for _, rdb := range []redis.UniversalClient{f.rdb, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{unusedAddress}, Dialer: f.rdb.Options().Dialer})} {
			dispatcher := f.Must(NewDispatcher(rdb, Config{IsBorrowed: true}))
			defer dispatcher.Close()
			f.NoError(dispatcher.CheckOpen())
			f.NoError(rdb.Close())
			f.ErrorIs(dispatcher.CheckOpen(), errs.ErrClosed)
		}
		f.ErrorIs(f.receiveOutcome(f.startSource("jobs")).err, errs.ErrClosed)
	})
}
