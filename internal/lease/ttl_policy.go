package lease

import (
	"time"

	"github.com/latchkey/latchkey/internal/schema"
)

// DefaultTTL is how long a lease lasts after its last renewal.
const DefaultTTL = 15 * time.Second

// A Policy is how long a lease lasts. The zero value is for ever.
type Policy struct {
	TTL       time.Duration
	IsRenewed bool
}

// getSafetyMargin returns how long before Redis could expire the lease its context ends.
func (p Policy) getSafetyMargin() time.Duration {
	const rounding = time.Millisecond // Redis keeps expiries in whole ms
	if p.IsRenewed {
		return p.TTL/6 + rounding
	}
	// Enough for a late timer and a drifting clock.
	margin := 100*time.Millisecond + p.TTL/1000
	if p.TTL > 0 {
		margin = min(margin, p.TTL/6)
	}
	return margin + rounding
}

// getInterval returns how often the lease is renewed or, if it isn't, checked.
func (p Policy) getInterval() time.Duration {
	switch {
	case p.IsRenewed:
		return min(p.TTL, DefaultTTL) / 4
	case p.TTL > 0:
		return min(max(p.TTL, time.Second), DefaultTTL) / 4
	}
	return DefaultTTL / 4
}

// GetMaxGrantAge returns the age at which a grant has been delayed, by an outage or a
// pause, until it is of no use. It is zero if there is no limit.
func (p Policy) GetMaxGrantAge() time.Duration {
	if p.TTL == schema.NoExpiry {
		return 0
	}
	const minDelay = 500 * time.Millisecond // a shorter one counts only if it ends the lease
	lifetime := p.TTL - p.getSafetyMargin()
	return max(min(max(lifetime-p.getInterval(), minDelay), lifetime), 1)
}
