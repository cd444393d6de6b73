package dial

import (
	"cmp"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// To find a primary, go-redis waits out a silent Sentinel or cluster node before
	// it turns to the others. By default that takes longer than a call may.
	lookupTimeout = time.Second
)

// A Target is a deployment to connect to. One of its options is set.
type Target struct {
	Address string // for messages; it has no password

	Single   *redis.Options
	Sentinel *redis.FailoverOptions
	Cluster  *redis.ClusterOptions

	AllowsEviction, SkipsReplicaAck bool
}

// Connect returns a client that has not dialled. Latchkey uses its dialer and its
// credentials, and the timeouts for finding a primary.
func (t Target) Connect() redis.UniversalClient {
	off := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if o := t.Sentinel; o != nil {
		o.DisableIdentity, o.DialerRetries = true, 1
		o.ReadTimeout, o.MaxRetries = cmp.Or(o.ReadTimeout, lookupTimeout), cmp.Or(o.MaxRetries, -1)
		// DialTimeout bounds a whole lookup, so each connection needs its own.
		o.Dialer = redis.NewDialer(&redis.Options{DialTimeout: cmp.Or(o.DialTimeout, lookupTimeout), TLSConfig: o.TLSConfig})
		return redis.NewFailoverClient(o)
	}
	if o := t.Cluster; o != nil {
		o.DisableIdentity, o.DialerRetries, o.MaintNotificationsConfig = true, 1, off
		o.ReadTimeout, o.DialTimeout = cmp.Or(o.ReadTimeout, lookupTimeout), cmp.Or(o.DialTimeout, lookupTimeout)
		return redis.NewClusterClient(o)
	}
	o := t.Single
	o.DisableIdentity, o.DialerRetries, o.MaintNotificationsConfig = true, 1, off
	return redis.NewClient(o)
}
