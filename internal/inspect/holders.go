package inspect

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
)

// neverScore is Redisson's score for a lease without expiry.
const neverScore = 922337203685477

// A Holder is one lease.
type Holder struct {
	schema.Attributes
	Label      schema.Label
	IDs        schema.IDs
	Resources  []string
	Token      int64 // zero if Redisson granted it
	Age        time.Duration
	TimeLeft   time.Duration // zero for no expiry
	IsReleased bool          // it is a placeholder for a minimum hold

	client schema.ClientID
	expiry float64 // in the server's ms
	record schema.LeaseRecord
}

// collectHolders groups r's permits by lease. The end of a placeholder
// is no expiry, so those that have ended are in neither list.
func (s *Snapshot) collectHolders(r inspectReply) (holders, expired []*Holder) {
	permitsByLease := map[string][]redis.Z{}
	for _, permit := range r.permits {
		if id := getPermitID(permit); len(id) == schema.IDSize {
			permitsByLease[id.LeaseID()] = append(permitsByLease[id.LeaseID()], permit)
		}
	}
	for leaseID, permits := range permitsByLease {
		switch h := s.newHolder(permits, r.scheduler.values[schema.LeaseRecordPrefix+leaseID]); {
		case h.expiry > float64(s.nowMicros/1000):
			holders = append(holders, h)
		case !h.IsReleased:
			expired = append(expired, h)
		}
	}
	return holders, expired
}

// newHolder takes one lease's permits in the order read. A lease that was renewed between
// two pages is on both.
func (s *Snapshot) newHolder(permits []redis.Z, record string) *Holder {
	h := &Holder{expiry: permits[len(permits)-1].Score, record: schema.ParseLeaseRecord(record)}
	ids := make([]string, len(permits))
	for i, permit := range permits {
		ids[i] = string(getPermitID(permit))
	}
	slices.Sort(ids)
	h.IDs, h.Attributes = schema.IDs(strings.Join(slices.Compact(ids), "")), h.record.Attributes
	for id := range h.IDs.All() {
		if resource := h.record.GetResource(id); resource != "" {
			h.Resources = append(h.Resources, resource)
		}
	}
	if h.expiry < neverScore {
		h.TimeLeft = max(time.UnixMilli(int64(h.expiry)).Sub(time.UnixMicro(s.nowMicros)), time.Millisecond)
	}
	granted, isPlaceholder := h.IDs.CutPlaceholder()
	if owner, token, ok := granted.ParseOrigin(s.nowMicros); ok {
		h.Token, h.Age, h.client, h.IsReleased = token, s.getAge(token), owner.ClientID(), isPlaceholder
	}
	return h
}

// listHolders lists the oldest, in order of expiry.
func (s *Snapshot) listHolders(holders []*Holder, detail Detail) {
	switch detail {
	case Summary:
		if holders = slices.DeleteFunc(holders, func(h *Holder) bool { return h.IsReleased }); len(holders) > 0 {
			holders = []*Holder{slices.MinFunc(holders, compareAge)}
		}
	case Standard:
		slices.SortFunc(holders, compareAge)
		holders = holders[:min(len(holders), maxListed)]
	case AllHolders:
	}
	s.Holders = slices.SortedFunc(slices.Values(holders), compareExpiry)
}

// compareAge puts the oldest first. Redisson's leases have no age, and go last.
func compareAge(a, b *Holder) int {
	if a.Token == b.Token {
		return compareExpiry(a, b)
	}
	return cmp.Compare(cmp.Or(a.Token, math.MaxInt64), cmp.Or(b.Token, math.MaxInt64))
}

func compareExpiry(a, b *Holder) int {
	return cmp.Or(cmp.Compare(a.expiry, b.expiry), cmp.Compare(a.IDs, b.IDs))
}
