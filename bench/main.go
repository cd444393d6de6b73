// Bench runs latchkey, Redisson and two Go lock libraries on the same workloads
// and the same Redis, and compares them. Redisson needs JDK 25 and Maven 3.10.
//
// A full run rewrites the figures in docs/performance.md. A partial one only prints:
//
//	go run . -workloads hot,uncontended -implementations latchkey -rounds 1 -cpuprofile cpu.prof
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

// A plan selects what to run.
type plan struct {
	workloads       []workload
	implementations []implementation
	rounds          int
	duration        time.Duration
	warmUpTimeout   time.Duration
	cpuProfile      string
	docsDirectory   string
}

// fullPlan is the minimum plan whose results are written to the docs.
var fullPlan = plan{
	workloads:       workloads,
	implementations: implementations,
	rounds:          3,
	duration:        2 * time.Second,
	warmUpTimeout:   40 * time.Second,
}

func main() {
	log.SetFlags(0)
	p := fullPlan
	defineChoiceFlag("workloads", &p.workloads, func(w workload) string { return w.name })
	defineChoiceFlag("implementations", &p.implementations, func(i implementation) string { return i.name })
	flag.IntVar(&p.rounds, "rounds", p.rounds, "number of measured trials of each implementation on each workload")
	flag.DurationVar(&p.duration, "duration", p.duration, "duration of each measured trial")
	flag.DurationVar(&p.warmUpTimeout, "warmup", p.warmUpTimeout, "maximum warm-up time of one implementation on one workload")
	flag.StringVar(&p.cpuProfile, "cpuprofile", "", "write a CPU profile of the Go implementations, warm-up included, to this `file`")
	flag.StringVar(&p.docsDirectory, "docs", "", "after a full run, rewrite the figures in this `directory`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var env testutil.Program
	defer env.Close()
	if err := p.run(ctx, &env); err != nil {
		env.Fatalf("bench: %v", err)
	}
}

// defineChoiceFlag defines a flag that narrows *selected to the items that it names.
func defineChoiceFlag[T any](flagName string, selected *[]T, getName func(T) string) {
	all := *selected
	var known []string
	for _, item := range all {
		known = append(known, getName(item))
	}
	flag.Func(flagName, "a `list` from "+strings.Join(known, ",")+" (default all)", func(list string) error {
		names := strings.Split(list, ",")
		for _, name := range names {
			if !slices.Contains(known, name) {
				return fmt.Errorf("unknown name %q", name)
			}
		}
		*selected = slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !slices.Contains(names, getName(item)) })
		return nil
	})
}

func (p plan) run(ctx context.Context, env testutil.TB) error {
	if p.rounds < 1 || p.duration <= 0 || p.warmUpTimeout <= 0 {
		return errors.New("-rounds, -duration and -warmup must be positive")
	}
	r, err := startRunner(ctx, env, p)
	if err != nil {
		return err
	}
	groups, err := p.runWorkloads(ctx, r)
	if err != nil {
		return err
	}

	if err := buildTable(groups).print(os.Stdout); err != nil {
		return err
	}
	environment := fmt.Sprintf("Medians of %d × %v, on %s.", p.rounds, p.duration, describeMachine(ctx, r.admin))
	fmt.Println(environment)
	if p.docsDirectory == "" || !p.isFull() {
		return nil
	}
	log.Print("rewriting the figures in ", p.docsDirectory)
	return updateDocs(p.docsDirectory, groups, environment)
}

func (p plan) runWorkloads(ctx context.Context, r *runner) ([]workloadGroup, error) {
	if p.cpuProfile != "" {
		profile, err := os.Create(p.cpuProfile)
		if err != nil {
			return nil, err
		}
		defer profile.Close()
		if err := pprof.StartCPUProfile(profile); err != nil {
			return nil, err
		}
		defer pprof.StopCPUProfile()
	}
	var groups []workloadGroup
	for _, w := range p.workloads {
		group, err := r.runWorkload(ctx, w)
		if err != nil {
			return nil, err
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// isFull reports whether p covers fullPlan without profiling, which slows only the Go implementations.
func (p plan) isFull() bool {
	return len(p.workloads) == len(fullPlan.workloads) && len(p.implementations) == len(fullPlan.implementations) &&
		p.rounds >= fullPlan.rounds && p.duration >= fullPlan.duration && p.warmUpTimeout >= fullPlan.warmUpTimeout &&
		p.cpuProfile == ""
}
