package testutil

import (
	"testing"
	"time"
)

func TestSentinelFailoverToleratesPausedReplica(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t)
	replica := s.Replica()
	replica.Pause()
	// Longer than the failover timeout, as a slow disk or a busy machine can be.
	defer time.AfterFunc(5*time.Second, replica.Resume).Stop()
	s.Failover()
	if s.Primary() != replica {
		t.Error("the replica was not promoted")
	}
}

func TestSentinelKeepsDataThroughFailovers(t *testing.T) {
	t.Parallel()
	start := time.Now()
	s := StartSentinel(t)
	t.Log("started in", time.Since(start))

	for _, fault := range []struct {
		name   string
		inject func()
	}{
		{"Failover", s.Failover},
		{"KillPrimary", s.KillPrimary},
		{"Kill", func() { s.Primary().Kill() }},
	} {
		start, old := time.Now(), s.Primary()
		setReplicated(t, old, fault.name)
		fault.inject()
		s.Heal()
		t.Log("healed from", fault.name, "in", time.Since(start))
		if s.Replica() != old {
			t.Fatalf("after %s, the primary is the same", fault.name)
		}
		assertValue(t, s.Client(), "k", fault.name)
		assertValue(t, old.Client(), "k", fault.name)
	}
}
