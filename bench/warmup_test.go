package main

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWarmUpEndsWhenSteadyOrAtTimeout(t *testing.T) {
	const timeout = 10 * time.Second
	for _, test := range []struct {
		name            string
		rates           []float64 // of one-second trials
		compilingTrials int       // number of initial trials with a busy JIT compiler
		expected        warmUpResult
	}{
		{"constant rate", []float64{100, 100, 100, 100}, 0, warmUpResult{4 * time.Second, 100, true}},
		{"growing rate", []float64{10, 50, 90, 100, 100, 102, 102}, 0, warmUpResult{7 * time.Second, 102, true}},
		{"plateau during compilation", []float64{60, 60, 60, 60, 60, 160, 160, 160, 160}, 5, warmUpResult{9 * time.Second, 160, true}},
		{"timeout", []float64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 0, warmUpResult{timeout, 9.5, false}},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				index := 0
				actual, err := runWarmUp(timeout, func() (result, error) {
					time.Sleep(time.Second)
					measured := result{rate: test.rates[index]}
					if index < test.compilingTrials {
						measured.compilationTime = time.Second / 2
					}
					index++
					return measured, nil
				})
				if err != nil || actual != test.expected {
					t.Errorf("runWarmUp = %#v, %v; expected %#v", actual, err, test.expected)
				}
			})
		})
	}
}
