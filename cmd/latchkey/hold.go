package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

// A leaseJSON is the line that hold prints, which docs/cli.md documents as stable.
type leaseJSON struct {
	Name      string      `json:"name"`
	IDs       []string    `json:"ids"`
	Token     int64       `json:"token"`
	Resources []string    `json:"resources,omitempty"`
	With      []leaseJSON `json:"with,omitempty"`
}

func newLeaseJSON(names []string, leases []*latchkey.Lease) leaseJSON {
	all := make([]leaseJSON, len(leases))
	for i, lease := range leases {
		all[i] = leaseJSON{Name: names[i], IDs: lease.IDs(), Token: lease.Token(), Resources: lease.Resources()}
	}
	all[0].With = all[1:]
	return all[0]
}

// A holdCommand holds a lease for the program at the other end of standard input.
type holdCommand struct{ renewedLeaseFlags }

func (a *app) newHoldCommand() *cobra.Command {
	var h holdCommand
	cmd := &cobra.Command{
		Use:   "hold NAME",
		Short: "Hold a permit until standard input closes",
		Long: `Hold lets a program in any language hold a permit through a pipe. It waits for the
permit, prints one line of JSON, and renews the permit until standard input closes,
as it does when the program dies. If the permit is revoked or can't be renewed,
hold exits at once with status 123, and the program must stop its work.`,
		Example:           "  sleep 600 | latchkey hold gpu --permits 4",
		Args:              cobra.MatchAll(validateArgs, h.validateTTL),
		ValidArgsFunction: a.completeName(latchkey.KindLeaseSemaphore),
		RunE:              a.withClient(&h.waitFlags, h.holdLease),
	}
	h.addFlags(a, cmd)
	return cmd
}

func (h *holdCommand) holdLease(ctx context.Context, s *session, args []string) error {
	inputCtx := withInputCancel(ctx)
	lease, err := h.acquireLease(inputCtx, s, args[0], latchkey.WithTTL(h.ttl.value))
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		// Whether input that was closed from the start gets a free permit must not depend on timing.
		h.timeout, h.quiet, s.waitDeadline = durationFlag{isSet: true}, true, time.Time{}
		lease, err = h.acquireLease(ctx, s, args[0], latchkey.WithTTL(h.ttl.value))
	}
	if err != nil {
		return err
	}

	signal.Ignore(syscall.SIGPIPE)
	if err := json.NewEncoder(os.Stdout).Encode(newLeaseJSON(h.listNames(args[0]), lease.Leases())); err != nil {
		return withHint(errors.Join(fmt.Errorf("print the lease: %w", err), lease.Release(ctx)), "keep standard output open until its first line")
	}
	select {
	case <-lease.Context().Done():
		// A release would admit the next holder before the program has had time to stop.
		return withHint(context.Cause(lease.Context()), "stop the work of %s, and check it", s.label)
	case <-inputCtx.Done():
	}
	if err := h.releaseLease(ctx, lease); err != nil {
		return withHint(err, "%s ended, but perhaps without its permit, so check its work", s.label)
	}
	return ctx.Err()
}

// withInputCancel returns a context that ends when standard input does. It discards the input.
func withInputCancel(parent context.Context) context.Context {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	return ctx
}
