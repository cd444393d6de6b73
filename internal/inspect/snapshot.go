package inspect

import (
	"strconv"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

// maxListed is how many holders, and how many waiters, a snapshot has.
const maxListed = 100

// A Snapshot is an object at one moment. It treats an expired lease as reclaimed, and a
// dead client as removed, whether or not a script has done that yet. Counters are the
// exception: they must not decrease, and a late release would take such an expiry back.
type Snapshot struct {
	Name     schema.Name
	Kind     schema.Kind // empty if nothing tells
	Exists   bool
	Count    int64
	Initial  int64 // negative if unknown
	TTL      time.Duration
	Waiting  int64
	Waiters  []Waiter
	Events   []Event
	Counters schema.Counters
	Err      error

	// Of a lease semaphore.
	Held, Withheld     int64
	Holders            []*Holder
	TenantLimit        schema.OptionalLimit // the default
	Tenants            []Tenant
	Resources          []Resource
	InitialTenantLimit schema.OptionalLimit
	InitialResources   []string

	// Of a latch.
	Run     string
	Added   int64
	Pending []string
	Failure string

	nowMicros int64 // on the server's clock
}

func (s *Snapshot) load(r inspectReply, detail Detail) error {
	if err := s.loadObject(r); err != nil {
		return err
	}
	s.loadHistory(r)
	isOpenLatch := false
	if s.Kind == schema.Latch {
		isOpenLatch = s.loadLatch(r)
		s.listWaiters(s.loadLatchWaiters(r), tenantSet{}, detail)
	} else {
		s.loadSemaphore(r, detail)
	}
	if !s.Exists && !isOpenLatch && s.Waiting == 0 {
		return errs.ErrNotFound
	}
	return nil
}

// loadObject loads what every kind has.
func (s *Snapshot) loadObject(r inspectReply) error {
	const missingTTL = -2
	s.nowMicros = r.nowMicros
	s.Exists, s.TTL = r.ttlMillis != missingTTL, time.Duration(max(r.ttlMillis, 0))*time.Millisecond
	if r.identity != "" {
		stored := schema.ParseIdentity(r.identity)
		if stored.OldestFormat != schema.OldestFormat || stored.Name != s.Name && s.Exists {
			return schema.NewMismatchError(s.Name, stored)
		}
		s.Kind = stored.Kind
	}
	// A tombstone says nothing of what another program has created since.
	if s.Exists && r.phase == "absent" && r.queueSummary == "" {
		s.Kind = ""
	}
	if s.Kind == "" && r.permitCount > 0 {
		s.Kind = schema.Lease
	}
	if s.Exists {
		var err error
		if s.Count, err = strconv.ParseInt(r.count, 10, 64); err != nil {
			return schema.ErrNotACount
		}
	}
	return nil
}

func (s *Snapshot) loadSemaphore(r inspectReply, detail Detail) {
	s.Initial = schema.ParseInitialPermits(r.terms)
	var holders, expired []*Holder
	if s.Exists {
		s.loadPermits(r)
		holders, expired = s.collectHolders(r)
	}
	groups, tenants := s.loadSemaphoreWaiters(r), tenantSet{}
	if detail != Summary {
		s.addExpiryEvents(expired)
		s.loadResources(r, holders)
		s.InitialTenantLimit = schema.ParseLimit(r.scheduler.values[schema.InitialLimitField])
		s.InitialResources = schema.ParseNames(r.scheduler.values[schema.InitialResourcesField])
		tenants = s.loadTenants(r, holders, groups)
	}
	s.listHolders(holders, detail)
	s.listWaiters(groups, tenants, detail)
}

func (s *Snapshot) loadPermits(r inspectReply) {
	header := schema.ParseHeader(r.header)
	s.Counters.Grants, s.TenantLimit, s.Withheld = header.Grants, header.TenantLimit, header.GetWithheld(s.Count, r.permitCount)
	s.Count, s.Held = s.Count+r.expiredPermits, r.permitCount-r.expiredPermits
	if s.Held == 0 && r.expiredPermits > 0 { // any exclusive lease has expired
		s.Count, s.Withheld = s.Count+s.Withheld, 0
	}
}

func (s *Snapshot) getAge(sinceMicros int64) time.Duration {
	return time.Duration(max(s.nowMicros-sinceMicros, 0)) * time.Microsecond
}
