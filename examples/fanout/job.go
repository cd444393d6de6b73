package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/latchkey/latchkey"
)

const (
	shardCount = 20
	shardSize  = 1_000_000 / shardCount
)

// A job is one process's view of a run.
type job struct {
	done                 *latchkey.Latch
	run, outputDirectory string
}

func newJob(client *latchkey.Client, run, outputDirectory string) job {
	ids := make([]string, shardCount)
	for shard := range ids {
		ids[shard] = formatShardID(shard)
	}
	// Whichever step comes first sets the latch, so none has to set the run up.
	return job{client.Latch("primes", latchkey.WithInitialParticipants(run, ids...)), run, outputDirectory}
}

func formatShardID(shard int) string { return fmt.Sprintf("shard-%02d", shard) }

// runShard counts once however often it is run. If it fails, so does the whole run.
func (j job) runShard(ctx context.Context, shard int) error {
	id := formatShardID(shard)
	if err := j.writeResult(shard, countPrimes(shard*shardSize, (shard+1)*shardSize)); err != nil {
		return errors.Join(err, j.done.Fail(ctx, fmt.Sprintf("%s: %v", id, err)))
	}
	return j.done.CountDownOnce(ctx, id)
}

// writeResult renames, so that a late retry can't empty a file that the last step is reading.
func (j job) writeResult(shard, primeCount int) error {
	temporaryPath := fmt.Sprint(j.getResultPath(shard), ".", os.Getpid())
	if err := os.WriteFile(temporaryPath, []byte(strconv.Itoa(primeCount)), 0o644); err != nil {
		return err
	}
	return os.Rename(temporaryPath, j.getResultPath(shard))
}

// sumResults waits until every shard has finished, or one has failed.
func (j job) sumResults(ctx context.Context) (int, error) {
	if err := j.done.Wait(ctx); err != nil {
		return 0, err
	}
	total := 0
	for shard := range shardCount {
		text, err := os.ReadFile(j.getResultPath(shard))
		if err != nil {
			return 0, err
		}
		primeCount, err := strconv.Atoi(string(text))
		if err != nil {
			return 0, err
		}
		total += primeCount
	}
	return total, nil
}

func (j job) getResultPath(shard int) string {
	return filepath.Join(j.outputDirectory, fmt.Sprintf("%s-%d", j.run, shard))
}

func countPrimes(from, to int) (primes int) {
	for n := max(from, 2); n < to; n++ {
		divisor := 2
		for divisor*divisor <= n && n%divisor != 0 {
			divisor++
		}
		if divisor*divisor > n {
			primes++
		}
	}
	return primes
}
