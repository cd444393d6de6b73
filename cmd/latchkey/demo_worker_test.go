package main

import (
	"strings"
	"testing"
)

func TestDemoRejectsSecondHolderOfGPU(t *testing.T) {
	pool := newWorkerPool("gpus", nil)
	if err := pool.recordGrant(grant{"ada", "gpu-0"}); err != nil {
		t.Fatal(err)
	}
	const expected = "bo got gpu-0, which ada still holds"
	if err := pool.recordGrant(grant{"bo", "gpu-0"}); err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("expected the error %q, actual %v", expected, err)
	}
}
