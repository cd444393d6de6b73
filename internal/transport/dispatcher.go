package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
)

// Config is what a Dispatcher needs besides its deployment.
type Config struct {
	Label            string
	Logger           *slog.Logger
	AwaitsReplicaAck bool
	AllowsEviction   bool
	IsBorrowed       bool         // the application can close the go-redis client
	ReportBatch      func(Report) // may be nil
}

// A Dispatcher routes streams to primaries, and owns the connections to them.
type Dispatcher struct {
	config   Config
	label    any // converted once
	rdb      redis.UniversalClient
	db       int
	ctx      context.Context
	stop     context.CancelFunc
	sequence atomic.Int64

	// One of these two is set.
	single  *node
	cluster *cluster

	hasLoggedIn        atomic.Bool
	refusedWaitWarning sync.Once
}

// NewDispatcher returns a Dispatcher for the deployment that rdb is configured for.
// It sends no command through rdb.
func NewDispatcher(rdb redis.UniversalClient, config Config) (*Dispatcher, error) {
	d := &Dispatcher{config: config, label: config.Label, rdb: rdb}
	d.ctx, d.stop = context.WithCancel(context.Background())
	// Should two clients ever draw the same id, the later one is still ahead. The offset
	// keeps the number of digits constant, whatever the local clock says.
	d.sequence.Store(1e15 + max(time.Now().UnixMicro(), 0))

	switch rdb := rdb.(type) {
	case *redis.Client:
		options := rdb.Options()
		if config.IsBorrowed && isFailoverClient(options) {
			options = watchSentinelDialer(options)
		}
		d.single, d.db = newNode(d, options), options.DB
	case *redis.ClusterClient:
		d.cluster, d.db = newCluster(d, rdb.Options()), findClusterDB(rdb.Options())
	default:
		d.stop()
		return nil, fmt.Errorf("%w: need a *redis.Client or *redis.ClusterClient, not %T, "+
			"to keep each name on one primary", errs.ErrInvalidArgument, rdb)
	}
	return d, nil
}

// DB returns the number of the database.
func (d *Dispatcher) DB() int { return d.db }

// IsRedisCluster reports whether a name's keys must share a slot.
func (d *Dispatcher) IsRedisCluster() bool { return d.cluster.isRedisCluster() }

// Close stops sending. Sources receive no outcome for the batches that are left.
func (d *Dispatcher) Close() {
	d.stop()
	if d.single != nil {
		d.single.close()
	} else {
		d.cluster.close()
	}
}

// invalidAutoPipeline makes go-redis refuse to create an auto-pipeliner.
var invalidAutoPipeline = &redis.AutoPipelineOptions{MaxBatchSize: -1}

// CheckOpen returns an error if the borrowed client has been closed. Asking for an
// auto-pipeliner is the one way to tell that runs none of the application's hooks.
func (d *Dispatcher) CheckOpen() error {
	if !d.config.IsBorrowed {
		return nil
	}
	var err error
	switch rdb := d.rdb.(type) {
	case *redis.Client:
		_, err = rdb.AsyncAutoPipelineWithOptions(invalidAutoPipeline)
	case *redis.ClusterClient:
		_, err = rdb.AsyncAutoPipelineWithOptions(invalidAutoPipeline)
	}
	if errors.Is(err, redis.ErrClosed) {
		return errBorrowedClosed
	}
	return nil
}

// isPermanent reports whether an error of the class is not worth a retry. Credentials
// and access rights that have worked before may be in the middle of a rotation.
func (d *Dispatcher) isPermanent(class errorClass, hasSucceeded bool) bool {
	switch class {
	case ambiguous, rejected:
		return false
	case redirected:
		return d.cluster == nil
	case loginFailed:
		return !d.hasLoggedIn.Load()
	case denied:
		return !hasSucceeded
	}
	return true
}

// WrapError turns an error from Redis or the network, which may be nil, into one for the user.
func (d *Dispatcher) WrapError(err error) error { return wrapError(err, d.cluster != nil) }

func (d *Dispatcher) warnOfRefusedWait(cause error) {
	d.refusedWaitWarning.Do(func() {
		d.config.Logger.Warn("latchkey: the server refuses WAIT, so a failover may lose confirmed calls", "cause", cause)
	})
}
