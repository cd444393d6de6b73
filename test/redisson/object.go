package redisson

import (
	"context"
	"time"
)

// What Redisson reports in place of a remaining time.
const (
	Forever time.Duration = -1 // no expiry; also accepted as a lease time
	Missing time.Duration = -2 // no such object
)

// An object is what Redisson's three objects have in common.
type object struct {
	conn *conn
	kind string
	name string
}

// Delete removes the object, and reports whether it existed.
func (o object) Delete(ctx context.Context) (bool, error) {
	return scanValue[bool](o.call(ctx, "delete"))
}

// IsExists reports whether the object exists. On a cluster Redisson asks a
// replica, which may be behind.
func (o object) IsExists(ctx context.Context) (bool, error) {
	return scanValue[bool](o.call(ctx, "isExists"))
}

// An expirable is an object that can be given a time to live. Redisson's latch
// is not one.
type expirable struct{ object }

// Expire sets the object's time to live, and reports whether it exists.
func (e expirable) Expire(ctx context.Context, ttl time.Duration) (bool, error) {
	return scanValue[bool](e.call(ctx, "expire", javaDuration(ttl)))
}

// ClearExpire removes the object's time to live, and reports whether it had one.
func (e expirable) ClearExpire(ctx context.Context) (bool, error) {
	return scanValue[bool](e.call(ctx, "clearExpire"))
}

// RemainTimeToLive returns the object's time to live, [Forever] or [Missing].
// On a cluster Redisson asks a replica, which may be behind.
func (e expirable) RemainTimeToLive(ctx context.Context) (time.Duration, error) {
	return scanRemainingTime(e.call(ctx, "remainTimeToLive"))
}

func scanRemainingTime(r reply) (time.Duration, error) {
	millis, err := scanValue[int64](r)
	if millis < 0 {
		return time.Duration(millis), err
	}
	return time.Duration(millis) * time.Millisecond, err
}

// call invokes the overload of a Java method that takes these arguments.
func (o object) call(ctx context.Context, method string, args ...argument) reply {
	tokens := []any{o.name, method}
	for _, arg := range args {
		tokens = append(tokens, arg.javaType, arg.value)
	}
	return o.conn.request(ctx, o.kind, tokens...)
}

// An argument is a value and its type, as Call.java names it.
type argument struct {
	javaType string
	value    any
}

// inMillis is the TimeUnit that follows one or two javaMillis.
var inMillis = argument{"unit", "MILLISECONDS"}

func javaInt(n int) argument                { return argument{"int", n} }
func javaLong(n int64) argument             { return argument{"long", n} }
func javaString(s string) argument          { return argument{"string", s} }
func javaList(s []string) argument          { return argument{"list", s} }
func javaDuration(d time.Duration) argument { return argument{"duration", d} }

func javaMillis(d time.Duration) argument {
	if d == Forever {
		return javaLong(-1)
	}
	return javaLong(d.Milliseconds())
}
