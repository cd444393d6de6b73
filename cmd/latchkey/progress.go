package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
	"github.com/latchkey/latchkey/internal/supervisor"
)

// showProgress keeps one line up to date until ctx ends. A short wait shows
// nothing, and costs no round trip.
func (s *session) showProgress(ctx context.Context, screen *display.Screen, names []string) {
	defer screen.Draw()
	startTime := time.Now()
	for delay := 250 * time.Millisecond; sleep(ctx, delay); delay = time.Second {
		if !supervisor.IsForeground(os.Stderr.Fd()) {
			continue
		}
		waited := time.Since(startTime)
		name, status, err := s.findAwaitedObject(ctx, names)
		if ctx.Err() != nil {
			return
		}
		progress := formatProgress(status, s.label, waited)
		if err != nil {
			progress = formatError(err)
		}
		screen.Draw(display.Escape(fmt.Sprintf("Waiting %s for %s: %s", display.FormatDuration(waited), name, progress)))
	}
}

// findAwaitedObject returns the first of names whose queue has this session's label, or else the last.
func (s *session) findAwaitedObject(ctx context.Context, names []string) (name string, status latchkey.Status, err error) {
	for _, name = range names {
		if status, err = s.Status(ctx, name); err != nil || findQueuePosition(status.Waiters, s.label, 0) > 0 {
			break
		}
	}
	return name, status, err
}

func formatProgress(status latchkey.Status, label string, waited time.Duration) string {
	if status.Kind == latchkey.KindLatch {
		return display.FormatCount(status.Count, "count-down") + " to go"
	}
	progress := fmt.Sprintf("%d in the queue", status.Waiting)
	if position := findQueuePosition(status.Waiters, label, waited); position > 0 {
		progress = fmt.Sprintf("position %d of %d", position, status.Waiting)
	}
	if len(status.Holders) == 0 {
		return progress + "; " + formatUsage(status)
	}
	holders := mapSlice(status.Holders, func(h latchkey.Holder) string { return formatLabel(h.Label) })
	return fmt.Sprintf("%s; %s by %s", progress, formatUsage(status), strings.Join(holders, ", "))
}

// findQueuePosition counts from 1, and is 0 if the waiter isn't listed. Where several
// share a label, the age distinguishes them.
func findQueuePosition(waiters []latchkey.Waiter, label string, waited time.Duration) (position int) {
	closest := latchkey.Forever
	for i, waiter := range waiters {
		if difference := (waiter.Age - waited).Abs(); waiter.Label == label && difference < closest {
			position, closest = i+1, difference
		}
	}
	return position
}
