package latchkeyotel

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/latchkey/latchkey"
)

const (
	groupKey     attribute.Key = "latchkey.group"
	kindKey      attribute.Key = "latchkey.kind"
	outcomeKey   attribute.Key = "latchkey.outcome"
	tenantKey    attribute.Key = "latchkey.tenant"
	priorityKey  attribute.Key = "latchkey.priority"
	errorTypeKey attribute.Key = "error.type"

	// Only spans have these, whose values are unbounded.
	nameKey    attribute.Key = "latchkey.name"
	permitsKey attribute.Key = "latchkey.permits"
)

// An outcome is how a wait ended.
type outcome string

const (
	succeeded outcome = "ok"
	timedOut  outcome = "timeout"
	canceled  outcome = "canceled"
	failed    outcome = "error"
)

// A result classifies an error. Its errorType is empty unless that is a failure.
type result struct {
	outcome   outcome
	errorType string
}

// resultsByError is in order of precedence, since an error can match several.
var resultsByError = []struct {
	err error
	result
}{
	{latchkey.ErrClosed, result{failed, "closed"}},
	// An outage ends waits by their contexts too, but mustn't pass for contention.
	{latchkey.ErrUnavailable, result{failed, "unavailable"}},
	{context.DeadlineExceeded, result{timedOut, "timeout"}},
	{context.Canceled, result{outcome: canceled}},
	{latchkey.ErrQueueFull, result{failed, "queue_full"}},
	{latchkey.ErrExceedsCapacity, result{failed, "exceeds_capacity"}},
	{latchkey.ErrLatchFailed, result{failed, "latch_failed"}},
	{latchkey.ErrDeleted, result{failed, "deleted"}},
	{latchkey.ErrNotFound, result{failed, "not_found"}},
	{latchkey.ErrLeaseLost, result{failed, "lease_lost"}},
	{latchkey.ErrWrongKind, result{failed, "wrong_kind"}},
	{latchkey.ErrOverflow, result{failed, "overflow"}},
	{latchkey.ErrInvalidArgument, result{failed, "invalid_argument"}},
	{latchkey.ErrUnconfirmed, result{failed, "unconfirmed"}},
}

func classifyError(err error) result {
	if err == nil {
		return result{outcome: succeeded}
	}
	for _, known := range resultsByError {
		if errors.Is(err, known.err) {
			return known.result
		}
	}
	return result{failed, "_OTHER"} // OpenTelemetry's fallback value
}

func (r result) listAttributes() (attributes []attribute.KeyValue) {
	if r.outcome != "" {
		attributes = append(attributes, outcomeKey.String(string(r.outcome)))
	}
	if r.errorType != "" {
		attributes = append(attributes, errorTypeKey.String(r.errorType))
	}
	return attributes
}

// appendScheduling appends tenant and priority, unless they are the defaults.
func appendScheduling(attributes []attribute.KeyValue, tenant string, priority int) []attribute.KeyValue {
	if tenant != "" {
		attributes = append(attributes, tenantKey.String(toValidUTF8(tenant)))
	}
	if priority != 0 {
		attributes = append(attributes, priorityKey.Int(priority))
	}
	return attributes
}

// toValidUTF8 repairs a name, which may be any bytes. One string of invalid UTF-8 can fail a whole export.
func toValidUTF8(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
