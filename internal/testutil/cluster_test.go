package testutil

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestClusterKeepsDataThroughFailovers(t *testing.T) {
	t.Parallel()
	start := time.Now()
	c := StartCluster(t)
	t.Log("started in", time.Since(start))

	for _, fault := range []struct {
		name   string
		inject func(key string)
	}{
		{"Failover", c.Failover},
		{"KillPrimary", c.KillPrimary},
		{"MoveSlot", c.MoveSlot},
		{"Kill", func(key string) { c.PrimaryFor(key).Kill() }},
	} {
		start, old := time.Now(), c.PrimaryFor("k")
		setReplicated(t, old, fault.name)
		fault.inject("k")
		c.Heal()
		t.Log("healed from", fault.name, "in", time.Since(start))
		if c.PrimaryFor("k") == old {
			t.Fatalf("after %s, the primary is the same", fault.name)
		}
		assertValue(t, c.Client(), "k", fault.name)
	}
}

func TestPartialMigration(t *testing.T) {
	t.Parallel()
	c := StartCluster(t)
	client := c.Client()
	assertSucceeded(t, client.MSet(t.Context(), "{k}a", "1", "{k}b", "2"))

	m := c.BeginMigration("k")
	m.Move("{k}a", "{k}absent")
	if actual := m.Remaining(); !slices.Equal(actual, []string{"{k}b"}) {
		t.Errorf("Remaining() = %q", actual)
	}
	if err := client.MGet(t.Context(), "{k}a", "{k}b").Err(); !redis.HasErrorPrefix(err, "TRYAGAIN") {
		t.Errorf("error = %v, expected TRYAGAIN", err)
	}

	m.Finish()
	assertValue(t, m.To.Client(), "{k}a", "1")
	assertValue(t, m.To.Client(), "{k}b", "2")
}
