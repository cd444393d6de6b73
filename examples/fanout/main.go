// Fanout is a batch job that counts the primes below a million. Its 20 workers and
// its last step start in any order, and any of them may be run again. If a worker fails,
// the last step ends at once with its error. "latchkey status primes" lists the shards
// that haven't finished.
//
//	fanout -run 2027-01-04 -dir /shared/parts total &
//	for shard in $(seq 0 19); do fanout -run 2027-01-04 -dir /shared/parts $shard & done
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/latchkey/latchkey"
)

var (
	run      = flag.String("run", "", "an `id` that all the steps of this run share")
	dir      = flag.String("dir", "", "a `directory` that all the steps share")
	redisURL = flag.String("redis", "redis://localhost:6379", "the Redis server's `URL`")
)

func main() {
	flag.Parse()
	if err := runStep(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func runStep(step string) error {
	shard, err := strconv.Atoi(step)
	isShard := err == nil && 0 <= shard && shard < shardCount
	if *run == "" || *dir == "" || !isShard && step != "total" {
		return errors.New("usage: fanout -run ID -dir DIRECTORY 0..19|total")
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	client, err := latchkey.Open(ctx, *redisURL)
	if err != nil {
		return err
	}
	defer client.Close()

	job := newJob(client, *run, *dir)
	if isShard {
		return job.runShard(ctx, shard)
	}
	total, err := job.sumResults(ctx)
	if err == nil {
		fmt.Println(total)
	}
	return err
}
