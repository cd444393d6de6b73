package main

import "time"

// A warm-up is a series of short trials. A window is windowSize consecutive trials.
const (
	goWarmUpTrialDuration  = 200 * time.Millisecond
	jitWarmUpTrialDuration = time.Second
	// goWarmUpTimeout limits the warm-up of an implementation without a JIT
	// compiler, which only has to open connections, load scripts and grow its heap.
	goWarmUpTimeout = 3 * time.Second

	windowSize = 2
	// maxRateGrowth is the largest relative increase of a steady rate between two windows.
	maxRateGrowth = 0.05
	// maxCompilationShare is the largest fraction of a steady window that is spent in JIT compilation.
	maxCompilationShare = 0.1
)

// A warmUpResult describes how a warm-up ended.
type warmUpResult struct {
	elapsed time.Duration
	rate    float64 // mean of the last window
	steady  bool    // false if the warm-up timed out
}

func (w warmUpResult) String() string {
	if !w.steady {
		return formatTime(w.elapsed) + ", not steady"
	}
	return formatTime(w.elapsed)
}

// A sample is one trial of a warm-up.
type sample struct {
	result
	elapsed time.Duration
}

// runWarmUp calls runTrial until the rate is steady or timeout has elapsed, and at least once.
func runWarmUp(timeout time.Duration, runTrial func() (result, error)) (warmUpResult, error) {
	var samples []sample
	startedAt := time.Now()
	for {
		trialStartedAt := time.Now()
		measured, err := runTrial()
		if err != nil {
			return warmUpResult{}, err
		}
		samples = append(samples, sample{measured, time.Since(trialStartedAt)})
		if elapsed, steady := time.Since(startedAt), isSteady(samples); steady || elapsed >= timeout {
			return warmUpResult{elapsed, computeMeanRate(samples[max(0, len(samples)-windowSize):]), steady}, nil
		}
	}
}

// isSteady reports whether the rate has stopped growing and the JIT compiler is
// idle. The rate alone is insufficient: it stays constant for several seconds
// while the compiler occupies a core, and then more than doubles.
func isSteady(samples []sample) bool {
	if len(samples) < 2*windowSize {
		return false
	}
	samples = samples[len(samples)-2*windowSize:]
	previous, last := samples[:windowSize], samples[windowSize:]
	var compilationTime, elapsed time.Duration
	for _, s := range last {
		compilationTime += s.compilationTime
		elapsed += s.elapsed
	}
	return computeMeanRate(last) <= (1+maxRateGrowth)*computeMeanRate(previous) &&
		compilationTime.Seconds() <= maxCompilationShare*elapsed.Seconds()
}

func computeMeanRate(samples []sample) float64 {
	sum := 0.0
	for _, s := range samples {
		sum += s.rate
	}
	return sum / float64(len(samples))
}
