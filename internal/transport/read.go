package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

const readRetryDelay = 50 * time.Millisecond

// A Primary is a server to read from directly, outside any stream.
type Primary struct{ node *node }

// FindPrimary returns the primary of name.
func (d *Dispatcher) FindPrimary(ctx context.Context, name schema.Name) (Primary, error) {
	if d.single != nil {
		return Primary{d.single}, nil
	}
	n, err := d.cluster.findNode(ctx, name)
	return Primary{n}, err
}

// ListPrimaries returns the primary of every shard.
func (d *Dispatcher) ListPrimaries(ctx context.Context) (primaries []Primary, err error) {
	if d.single != nil {
		return []Primary{{d.single}}, nil
	}
	if err := d.CheckOpen(); err != nil {
		return nil, err
	}
	nodes, err := d.cluster.listSlotOwners(ctx)
	for _, n := range nodes {
		primaries = append(primaries, Primary{n})
	}
	return primaries, err
}

// Read makes one round trip with the commands that queue adds. An error that concerns
// one command, such as its key's type, an access right or a missing script, is left to it.
func (p Primary) Read(ctx context.Context, queue func(redis.Pipeliner)) error {
	n := p.node
	if err := n.dispatcher.CheckOpen(); err != nil {
		return err
	}
	conn, err := n.takeConnection(ctx, defaultRetryTimeout)
	if err != nil {
		return err
	}
	pipe := conn.Pipeline()
	queue(pipe)
	commands, sentAt := pipe.Cmds(), time.Now()
	check := conn.server.queueStatusCheck(pipe, sentAt, false, 0)
	stop := context.AfterFunc(ctx, conn.abort)
	// A large read gets longer, but a stale connection still leaves time for a retry.
	err = conn.execute(pipe, max(2*defaultRetryTimeout, 4*conn.handshakeTime))
	if !stop() && err == nil {
		err = errNoReply
	}
	for _, command := range commands {
		if e := command.Err(); err == nil && e != nil && !concernsOneCommand(e) {
			err = e
		}
	}
	if err != nil {
		n.discardConnections(conn, sentAt, err)
		return err
	}
	confirmation := conn.server.evaluateStatus(check, time.Now())
	n.putConnection(conn)
	if confirmation.renewalErr == nil {
		return nil
	}
	return confirmation.readErr
}

func concernsOneCommand(err error) bool {
	class := classifyError(err)
	//nolint:errorlint // a wrapped Nil is a Sentinel's
	return err == redis.Nil || isWrongType(err) || class == denied || class == noScript
}

// Ping checks that a server replies. It makes one attempt, so that a mistyped address
// fails at once.
func (d *Dispatcher) Ping(ctx context.Context, timeout time.Duration) error {
	_, err := d.retry(ctx, timeout, func(error) bool { return true }, func(ctx context.Context) (struct{}, error) {
		if d.cluster != nil {
			_, err := d.cluster.findNode(ctx, "")
			return struct{}{}, err
		}
		conn, err := d.single.takeConnection(ctx, timeout)
		if err == nil {
			d.single.putConnection(conn)
		}
		return struct{}{}, err
	})
	return err
}

// Retry calls read until it succeeds or fails permanently, for at most timeout. It
// returns as soon as ctx ends, while read may still be running.
func (d *Dispatcher) Retry[T any](ctx context.Context, timeout time.Duration, read func(context.Context) (T, error)) (T, error) {
	return d.retry(ctx, timeout, func(err error) bool { return d.isPermanent(classifyError(err), false) }, read)
}

func (d *Dispatcher) retry[T any](ctx context.Context, timeout time.Duration, isFinal func(error) bool,
	read func(context.Context) (T, error),
) (none T, _ error) {
	type result struct {
		value T
		err   error
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outage := fmt.Errorf("%w: no reply in %v", errs.ErrUnavailable, timeout)
	done := make(chan result, 1)
	for next := time.After(0); bounded.Err() == nil; {
		select {
		case <-next:
			go func() {
				value, err := read(bounded)
				done <- result{value, err}
			}()
		case r := <-done:
			switch {
			case r.err == nil:
				return r.value, nil
			case bounded.Err() != nil:
			case isFinal(r.err):
				return none, d.WrapError(r.err)
			default:
				if d.cluster != nil {
					d.cluster.reloadSlots()
				}
				if next = time.After(readRetryDelay); !errors.Is(r.err, errNoReply) {
					outage = fmt.Errorf("timed out after %v: %w", timeout, d.WrapError(r.err))
				}
			}
		case <-bounded.Done():
		}
	}
	if ctx.Err() != nil {
		return none, errs.FromContext(ctx)
	}
	return none, outage
}
