package transport

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/testutil"
)

func (f *fixture) ping(d *Dispatcher) error {
	ctx := context.Background()
	return f.Must(d.FindPrimary(ctx, "jobs")).Read(ctx, func(pipe redis.Pipeliner) { pipe.Ping(ctx) })
}

func (f *fixture) assertOpenCount(expected int64) {
	synctest.Wait()
	f.Equal("open connections", f.openCount.Load(), expected)
}

func TestDemotedPrimaryConfirmsNoRead(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.NoError(f.ping(f.dispatcher))
		f.isDemoted.Store(true)
		time.Sleep(2 * infoInterval)
		f.ErrorIs(f.ping(f.dispatcher), errRoleChanged)
		f.assertOpenCount(0) // so the next read dials, and can find the new primary
	})
}

func TestBrokenConnectionDiscardsIdleConnections(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		n := f.dispatcher.single
		var connections []*Connection
		for range maxIdleConnections {
			connections = append(connections, f.Must(n.takeConnection(context.Background(), time.Second)))
		}
		for _, conn := range connections {
			n.putConnection(conn)
		}
		source := f.startSource("jobs")
		first := f.receiveRequest()
		first.disconnect()
		first.sendResults("ok 1") // fails, which ends the server's goroutine
		retry := f.receiveRequest()
		f.assertOpenCount(1)
		retry.sendResults("ok 1")
		f.NoError(f.receiveOutcome(source).err)
	})
}

func TestUnusedClusterNodeClosesItsConnections(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{
			Dialer: f.rdb.Options().Dialer,
			ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: unusedAddress}}}}, nil
			},
		})
		defer rdb.Close()
		d := f.Must(NewDispatcher(rdb, Config{Logger: slog.New(slog.DiscardHandler)}))
		defer d.Close()
		for range 3 {
			f.NoError(f.ping(d))
			time.Sleep(clusterIdleTimeout - time.Second)
			f.assertOpenCount(1)
		}
		time.Sleep(time.Second)
		f.assertOpenCount(0)
		f.NoError(f.ping(d))
		d.Close()
		time.Sleep(time.Hour) // go-redis's timers
	})
}

func TestDatabaseOfFailoverClusterClientIsFound(t *testing.T) {
	failIfCalled := func(context.Context, *redis.Conn) error {
		t.Error("the application's OnConnect was called")
		return nil
	}
	for _, options := range []redis.FailoverOptions{
		{}, {OnConnect: failIfCalled}, {DB: 3}, {DB: 4, OnConnect: failIfCalled},
		{DB: 5, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}},
	} {
		rdb := redis.NewFailoverClusterClient(&options)
		testutil.Assert(t).Equal("database", findClusterDB(rdb.Options()), options.DB)
		testutil.Assert(t).NoError(rdb.Close())
	}
}
