package transport

import (
	"errors"
	"time"
)

const (
	// replicaGracePeriod is how long writes wait after the replicas go silent, so that
	// the authority can announce a failover that is under way.
	replicaGracePeriod = 3 * time.Second
	// blindGracePeriod applies where no authority could announce one.
	blindGracePeriod = 30 * time.Second
	// silentReplicaLag shows a new client that the grace period has passed.
	silentReplicaLag = 5 * time.Second
	// verificationLifetime is how long the authority's answer counts.
	verificationLifetime = 500 * time.Millisecond
	// failoverWatchPeriod is how long the authority is asked after one of several replicas goes.
	failoverWatchPeriod = 10 * time.Second

	infoInterval       = 100 * time.Millisecond
	suspectWaitTimeout = 250 * time.Millisecond
	probeWaitTimeout   = 10 * time.Millisecond
)

var (
	errNoAck      = errors.New("no replica has acknowledged the write")
	errUnverified = errors.New("the primary has lost a replica, and may have been replaced")
)

// A confirmation says which of a pipeline's replies are safe from a failover.
type confirmation struct {
	readErr, renewalErr, writeErr error // nil if such a reply is
}

// A replicationTracker decides when a reply from one server process is safe from a
// failover. It is a state machine: it does no I/O and reads no clock.
//
// A write is safe once a replica has acknowledged it. Without a responsive replica it
// is safe after a grace period, while an authority confirms that the server is primary.
type replicationTracker struct {
	isAckDisabled     bool // by choice, or because the server refuses WAIT
	isInfoUnavailable bool

	info      replicationInfo
	infoAt    time.Time
	hasAcked  bool // the only sign of a replica, without INFO
	lastProbe time.Time

	graceEndsAt time.Time // zero unless the replicas are silent or gone
	watchEndsAt time.Time
	verifiedAt  time.Time
	isDegraded  bool // the grace period has passed, so WAIT is no longer sent
}

// A replicationPlan is the commands to append to a pipeline.
type replicationPlan struct {
	waitTimeout time.Duration // zero for no WAIT
	needsInfo   bool
	needsStats  bool // too, since a replica may attach and leave between two pipelines
}

// A replicationResult is the replies to a plan.
type replicationResult struct {
	sentAt           time.Time
	hasWaited, isAck bool
	info             *replicationInfo
}

func (t *replicationTracker) isSuspect() bool { return !t.graceEndsAt.IsZero() }

func (t *replicationTracker) isInGracePeriod() bool { return t.isSuspect() && !t.isDegraded }

func (t *replicationTracker) hasReplicas() bool { return t.info.replicaCount > 0 || t.hasAcked }

func (t *replicationTracker) plan(now time.Time, hasWrites bool, waitTimeout time.Duration) (p replicationPlan) {
	p.needsInfo = !t.isInfoUnavailable && (now.Sub(t.infoAt) > infoInterval || t.isInGracePeriod())
	p.needsStats = t.isSuspect()
	switch {
	case t.isAckDisabled || !hasWrites:
	case t.hasReplicas() && !t.isDegraded:
		if p.waitTimeout = waitTimeout; t.isSuspect() {
			p.waitTimeout = min(waitTimeout, suspectWaitTimeout)
		}
	case t.isInfoUnavailable && now.Sub(t.lastProbe) > blindGracePeriod:
		// Seldom, because without replicas WAIT takes its whole timeout.
		p.waitTimeout, t.lastProbe = probeWaitTimeout, now
	}
	return p
}

// suspect starts a grace period at since, unless one has started.
func (t *replicationTracker) suspect(since time.Time, gracePeriod time.Duration) {
	if !t.isSuspect() {
		t.graceEndsAt, t.verifiedAt = since.Add(gracePeriod), time.Time{}
	}
}

func (t *replicationTracker) resetGracePeriod() { t.graceEndsAt, t.isDegraded = time.Time{}, false }

func (t *replicationTracker) recordInfo(now time.Time, info replicationInfo) {
	previous := t.info
	// A replica may have attached and been promoted since the previous reply.
	hasMissedReplica := !t.infoAt.IsZero() &&
		(info.hasBacklog && !previous.hasBacklog || previous.syncCount >= 0 && info.syncCount > previous.syncCount)
	t.info, t.infoAt = info, now
	switch {
	case info.replicaCount == 0 && previous.replicaCount > 0:
		t.suspect(now, replicaGracePeriod)
	case info.replicaCount == 0 && hasMissedReplica && !info.hasAttachedReplica:
		t.resetGracePeriod()
		t.suspect(now, replicaGracePeriod)
	case info.replicaCount == 0:
		if t.isDegraded && !info.hasBacklog {
			t.resetGracePeriod()
		}
	case info.replicaLag >= silentReplicaLag:
		t.suspect(now, 0)
	case previous.replicaCount == 0, t.isDegraded && info.replicaLag <= time.Second && info.replicaOffset >= previous.offset:
		t.resetGracePeriod()
	case info.replicaCount < previous.replicaCount:
		// The others still acknowledge for a moment after one is promoted.
		t.watchEndsAt, t.verifiedAt = now.Add(failoverWatchPeriod), time.Time{}
	}
}

// recordVerification notes that the authority still names this server as the primary.
// A positive extraGracePeriod says that its answer may be out of date by that much.
func (t *replicationTracker) recordVerification(now time.Time, extraGracePeriod time.Duration) {
	if t.isSuspect() && t.verifiedAt.IsZero() {
		t.graceEndsAt = t.graceEndsAt.Add(extraGracePeriod)
	}
	t.verifiedAt = now
}

// needsVerification reports whether to ask the authority now.
func (t *replicationTracker) needsVerification(now time.Time) bool {
	return (t.isSuspect() || now.Before(t.watchEndsAt)) && now.Sub(t.verifiedAt) > verificationLifetime/2
}

func (t *replicationTracker) evaluate(now time.Time, hasWrites bool, result replicationResult) (c confirmation) {
	if result.info != nil {
		t.recordInfo(now, *result.info)
	}
	switch {
	case result.isAck:
		t.hasAcked = t.isInfoUnavailable
		t.resetGracePeriod()
	case result.hasWaited && t.hasAcked:
		t.suspect(result.sentAt, blindGracePeriod)
	case result.hasWaited && t.hasReplicas():
		t.suspect(result.sentAt, replicaGracePeriod)
	}

	isVerified := now.Sub(t.verifiedAt) <= verificationLifetime
	t.isDegraded = t.isDegraded || t.isSuspect() && isVerified && !now.Before(t.graceEndsAt)
	switch {
	case t.isAckDisabled:
	case (t.isSuspect() || now.Before(t.watchEndsAt)) && !isVerified:
		c = confirmation{errUnverified, errUnverified, errUnverified}
		if t.isSuspect() && t.hasReplicas() {
			c = confirmation{nil, errNoAck, errNoAck}
		}
	case t.isDegraded:
	case t.isSuspect() && !t.hasReplicas():
		c = confirmation{errUnverified, nil, errUnverified}
	case t.isSuspect():
		c.writeErr = errNoAck
	case hasWrites && t.hasReplicas() && !result.isAck: // a replica has just attached
		c = confirmation{nil, errNoAck, errNoAck}
	}
	return c
}
