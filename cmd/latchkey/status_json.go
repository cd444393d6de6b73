package main

import (
	"encoding/json"
	"io"
	"time"
	"unicode/utf8"

	"github.com/latchkey/latchkey"
)

// These types are the format of status --json, which docs/cli.md documents as stable.
// A field that doesn't apply is null.
type (
	objectJSON struct {
		Name       string        `json:"name"`
		NameBase64 []byte        `json:"name_base64,omitempty"`
		Kind       latchkey.Kind `json:"kind"`
		Exists     bool          `json:"exists"`
		TTL        *int64        `json:"ttl_ms"`
		Initial    *int64        `json:"initial"`
		Total      *int64        `json:"total"`
		Held       *int64        `json:"held"`
		Available  *int64        `json:"available"`
		Count      *int64        `json:"count"`
		Run        *string       `json:"run"`
		Added      *int64        `json:"added"`
		Pending    []string      `json:"pending"`
		Failure    *string       `json:"failure"`
		Waiting    int64         `json:"waiting"`
		Holders    []holderJSON  `json:"holders"`
		Waiters    []waiterJSON  `json:"waiters"`

		DefaultTenantLimit *int64         `json:"default_tenant_limit"`
		Tenants            []tenantJSON   `json:"tenants"`
		Resources          []resourceJSON `json:"resources"`
		Events             []eventJSON    `json:"events"`
		Counters           countersJSON   `json:"counters"`
	}
	holderJSON struct {
		Label    string   `json:"label"`
		Permits  int64    `json:"permits"`
		IDs      []string `json:"ids"`
		Token    *int64   `json:"token"`
		Age      *int64   `json:"age_ms"`
		TimeLeft *int64   `json:"time_left_ms"`
		processJSON
		requestJSON
		Resources []string `json:"resources"`
		Released  bool     `json:"released"`
	}
	waiterJSON struct {
		Label   string `json:"label"`
		Permits int64  `json:"permits"`
		Age     int64  `json:"age_ms"`
		processJSON
		requestJSON
	}
	processJSON struct {
		Host *string `json:"host"`
		PID  *int    `json:"pid"`
	}
	requestJSON struct {
		Tenant    *string `json:"tenant"`
		Priority  int     `json:"priority"`
		Exclusive bool    `json:"exclusive"`
	}
	tenantJSON struct {
		Name    string `json:"name"`
		Limit   *int64 `json:"limit"`
		Held    int64  `json:"held"`
		Waiting int64  `json:"waiting"`
	}
	resourceJSON struct {
		Name     string  `json:"name"`
		Holder   *string `json:"holder"`
		PermitID *string `json:"permit_id"`
		Removed  bool    `json:"removed"`
	}
	eventJSON struct {
		Type  latchkey.EventType `json:"type"`
		Time  string             `json:"time"`
		Label string             `json:"label"`
		processJSON
		Detail string `json:"detail"`
	}
	countersJSON struct {
		Grants      int64 `json:"grants"`
		Timeouts    int64 `json:"timeouts"`
		Rejections  int64 `json:"rejections"`
		Expirations int64 `json:"expirations"`
		Revocations int64 `json:"revocations"`
	}
)

func writeJSON(w io.Writer, statuses []latchkey.Status, indented bool) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if indented {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(mapSlice(statuses, newObjectJSON))
}

func newObjectJSON(s latchkey.Status) objectJSON {
	leased, latch := s.Kind == latchkey.KindLeaseSemaphore, s.Kind == latchkey.KindLatch
	object := objectJSON{
		Name: s.Name, Kind: s.Kind, Exists: s.Exists, Waiting: s.Waiting,
		TTL:       millisOrNil(s.TTL > 0, s.TTL),
		Initial:   valueOrNil(s.Initial >= 0, s.Initial),
		Total:     valueOrNil(leased, s.Total),
		Held:      valueOrNil(leased, s.Held),
		Available: valueOrNil(!latch, s.Available),
		Count:     valueOrNil(latch || s.Kind == latchkey.KindUnknown, s.Count),
		Run:       valueOrNil(s.Run != "", s.Run),
		Added:     valueOrNil(latch, s.Added),
		Failure:   valueOrNil(s.Failure != "", s.Failure),
		Holders:   mapSlice(s.Holders, newHolderJSON),
		Waiters:   mapSlice(s.Waiters, newWaiterJSON),

		DefaultTenantLimit: limitOrNil(s.DefaultTenantLimit),
		Tenants:            mapSlice(s.Tenants, newTenantJSON),
		Resources:          mapSlice(s.Resources, newResourceJSON),
		Events:             mapSlice(s.Events, newEventJSON),
		Counters:           countersJSON(s.Counters),
	}
	if latch {
		object.Pending = append([]string{}, s.Pending...)
	}
	if !utf8.ValidString(s.Name) {
		object.NameBase64 = []byte(s.Name)
	}
	return object
}

func newHolderJSON(h latchkey.Holder) holderJSON {
	return holderJSON{
		Label: h.Label, Permits: h.Permits, IDs: h.IDs, Resources: append([]string{}, h.Resources...), Released: h.Released,
		Token:       valueOrNil(h.Token != 0, h.Token),
		Age:         millisOrNil(h.Token != 0, h.Age),
		TimeLeft:    millisOrNil(h.TimeLeft != latchkey.Forever, h.TimeLeft),
		processJSON: newProcessJSON(h.Host, h.PID),
		requestJSON: newRequestJSON(h.Tenant, h.Priority, h.Exclusive),
	}
}

func newWaiterJSON(w latchkey.Waiter) waiterJSON {
	return waiterJSON{w.Label, w.Permits, w.Age.Milliseconds(), newProcessJSON(w.Host, w.PID), newRequestJSON(w.Tenant, w.Priority, w.Exclusive)}
}

func newProcessJSON(host string, pid int) processJSON {
	return processJSON{valueOrNil(host != "", host), valueOrNil(pid != 0, pid)}
}

func newRequestJSON(tenant string, priority int, isExclusive bool) requestJSON {
	return requestJSON{valueOrNil(tenant != "", tenant), priority, isExclusive}
}

func newTenantJSON(t latchkey.Tenant) tenantJSON {
	return tenantJSON{t.Name, limitOrNil(t.Limit), t.Held, t.Waiting}
}

func newResourceJSON(r latchkey.Resource) resourceJSON {
	isHeld := r.PermitID != ""
	return resourceJSON{r.Name, valueOrNil(isHeld, r.Holder), valueOrNil(isHeld, r.PermitID), r.Removed}
}

func newEventJSON(e latchkey.Event) eventJSON {
	const rfc3339Millis = "2006-01-02T15:04:05.000Z07:00"
	return eventJSON{e.Type, e.Time.UTC().Format(rfc3339Millis), e.Label, newProcessJSON(e.Host, e.PID), e.Detail}
}

// mapSlice never returns nil, which JSON would show as null.
func mapSlice[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func limitOrNil(limit int64) *int64 { return valueOrNil(limit != latchkey.NoLimit, limit) }

func valueOrNil[T any](applies bool, value T) *T {
	if !applies {
		return nil
	}
	return &value
}

func millisOrNil(applies bool, d time.Duration) *int64 { return valueOrNil(applies, d.Milliseconds()) }
