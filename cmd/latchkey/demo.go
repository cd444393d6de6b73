package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

const (
	demoPriority = "5"
	demoShortTTL = "5s" // of the worker that is killed
	// demoStepDelay paces the output for a reader. The order of events doesn't depend on it.
	demoStepDelay = 500 * time.Millisecond
)

var demoGPUs = []string{"gpu-0", "gpu-1", "gpu-2"}

func (a *app) newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch worker processes share three GPUs; needs no Redis",
		Long: `Demo starts worker processes that share three simulated GPUs. A priority request
passes the queue, a worker is killed, and the server loses its data. The demo
fails if more than three workers hold a GPU, or if two hold the same one.

It runs on an embedded server. With --redis it runs on that server, and skips
the data loss.`,
		Example: `  latchkey demo
  latchkey demo --redis redis://cache.internal`,
		Args: validateArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			d := &demo{demoView: newDemoView()}
			if a.url == "" {
				server, stopServer := startEmbeddedServer()
				defer stopServer()
				a.url, d.loseData = textFlag(server.URL()), server.LoseData
			}
			return a.withClient(nil, d.run)(cmd, args)
		},
	}
}

// A demo is a scenario of steps. Each step causes an event, and waits for its effect.
type demo struct {
	*demoView
	workers  *workerPool
	gpus     *latchkey.LeaseSemaphore
	status   latchkey.Status // of gpus, as waitUntil last read it
	loseData func()          // nil unless the server is embedded
}

func (d *demo) run(ctx context.Context, s *session, _ []string) error {
	// The handle is non-fair, so that only the limit can refuse its request after the data loss.
	d.gpus = s.LeaseSemaphore("demo-"+strings.ToLower(rand.Text()[:6]), latchkey.WithNonFair())
	defer func() {
		if err := d.gpus.Delete(context.WithoutCancel(ctx)); err != nil {
			printError(withHint(err, "remove the demo's semaphore with 'latchkey delete'"))
		}
	}()
	if err := d.gpus.SetResources(ctx, demoGPUs...); err != nil {
		return err
	}
	d.workers = newWorkerPool(d.gpus.Name(), append(os.Environ(), urlVariable+"="+s.url, namespaceVariable+"="+s.namespace))
	defer d.workers.close()

	if err := d.printHeader(d.loseData != nil); err != nil {
		return err
	}
	for _, show := range []func(context.Context) error{d.showResources, d.showPriority, d.showCrash, d.showDataLoss, d.showSummary} {
		if err := show(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) showResources(ctx context.Context) error {
	d.printHeading("Each permit is a named resource")
	for _, args := range [][]string{{"ada"}, {"bo", "--ttl", demoShortTTL}, {"cy"}, {"dee"}, {"eli"}} {
		if err := d.addWorker(ctx, args[0], args[1:]...); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) showPriority(ctx context.Context) error {
	d.printHeading("A priority request passes the queue")
	if err := d.addWorker(ctx, "fay", "--priority", demoPriority); err != nil {
		return err
	}
	return d.finishWorker(ctx, "ada")
}

func (d *demo) showCrash(ctx context.Context) error {
	d.printHeading("A killed worker's permit comes back")
	sleep(ctx, demoStepDelay)
	grantCount := len(d.workers.grants)
	if err := d.workers.kill("bo"); err != nil {
		return err
	}
	d.printFault("killed bo (lease TTL " + demoShortTTL + ")")
	err := d.waitUntil(ctx, "the killed worker's lease to expire", func() bool {
		return d.status.Counters.Expirations > 0 && len(d.workers.grants) > grantCount
	})
	if err != nil {
		return err
	}
	d.printStep(d.status, "the lease expired; %s", d.workers.grants[grantCount])
	return nil
}

func (d *demo) showDataLoss(ctx context.Context) error {
	d.printHeading("The limit holds when Redis loses its data")
	if d.loseData == nil {
		d.printNote("skipped: the demo erases only its embedded server")
		return nil
	}
	sleep(ctx, demoStepDelay)
	before := d.status
	d.loseData()
	d.printFault("restarted the server with no data")
	err := d.waitUntil(ctx, "the workers to restore their state", func() bool {
		isLossRecorded := slices.ContainsFunc(d.status.Events, func(e latchkey.Event) bool { return e.Type == latchkey.EventRestored })
		return isLossRecorded && slices.Equal(d.status.Resources, before.Resources) && d.status.Waiting == before.Waiting
	})
	if err != nil {
		return err
	}
	d.printStep(d.status, "workers restored %s, %s", display.FormatCount(d.status.Held, "lease"), display.FormatCount(d.status.Waiting, "waiter"))

	// TryAcquire returns only after the recovery window, when grants have resumed.
	if _, isGranted, err := d.gpus.TryAcquire(ctx, 1); err != nil {
		return err
	} else if isGranted {
		return newLimitError("a request was granted after the data loss, while %d workers held a GPU", d.status.Held)
	}
	if err := d.readStatus(ctx); err != nil {
		return err
	}
	d.printStep(d.status, "a new request found no free GPU")
	return d.finishWorker(ctx, "cy")
}

// showSummary has the remaining workers finish, and prints the result of the checks.
func (d *demo) showSummary(ctx context.Context) error {
	for len(d.workers.running) > 0 {
		for name := range d.workers.heldGPUs {
			d.workers.finish(name)
		}
		err := d.waitUntil(ctx, "the remaining workers", func() bool { return len(d.workers.running) == 0 || len(d.workers.heldGPUs) > 0 })
		if err != nil {
			return err
		}
	}
	return d.printSummary(len(d.workers.grants), d.workers.peakConcurrency)
}

// addWorker starts a worker with flags for "latchkey hold", and waits until it holds a GPU or is queued.
func (d *demo) addWorker(ctx context.Context, name string, flags ...string) error {
	sleep(ctx, demoStepDelay)
	if err := d.workers.start(name, flags); err != nil {
		return err
	}
	var index int // in the queue
	err := d.waitUntil(ctx, name+" to make its request", func() bool {
		index = slices.IndexFunc(d.status.Waiters, func(w latchkey.Waiter) bool { return w.Label == name })
		return d.workers.heldGPUs[name] != "" || index >= 0 && d.status.Available <= 0
	})
	switch {
	case err != nil:
		return err
	case index < 0:
		d.printStep(d.status, "%s", grant{name, d.workers.heldGPUs[name]})
	case d.status.Waiters[index].Priority != 0:
		d.printStep(d.status, "%s waits with priority %d", name, d.status.Waiters[index].Priority)
	default:
		d.printStep(d.status, "%s waits", name)
	}
	return nil
}

// finishWorker has a worker release its GPU, and waits for the next grant.
func (d *demo) finishWorker(ctx context.Context, name string) error {
	sleep(ctx, demoStepDelay)
	grantCount := len(d.workers.grants)
	d.workers.finish(name)
	if err := d.waitUntil(ctx, "the next grant", func() bool { return len(d.workers.grants) > grantCount }); err != nil {
		return err
	}
	d.printStep(d.status, "%s finished; %s", name, d.workers.grants[grantCount])
	return nil
}

// waitUntil handles the workers' reports, and reads d.status, until isDone returns true.
func (d *demo) waitUntil(ctx context.Context, description string, isDone func() bool) error {
	const pollInterval, stepTimeout = 100 * time.Millisecond, time.Minute
	for timeout := time.After(stepTimeout); ; {
		select {
		case report := <-d.workers.reports:
			if err := d.workers.handleReport(ctx, report); err != nil {
				return err
			}
		case <-time.After(pollInterval):
		case <-timeout:
			return withHint(fmt.Errorf("timed out after %v waiting for %s", stepTimeout, description), "try the demo again")
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := d.readStatus(ctx); err != nil || isDone() {
			return err
		}
	}
}

func (d *demo) readStatus(ctx context.Context) (err error) {
	if d.status, err = d.gpus.Status(ctx); errors.Is(err, latchkey.ErrNotFound) {
		return nil // between the data loss and the first restore
	}
	return err
}
