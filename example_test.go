package latchkey_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/latchkey/latchkey"
)

func Example() {
	ctx := context.Background()
	client, err := latchkey.Open(ctx, redisURL) // such as "redis://localhost:6379"
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	// At most 10 exports at once, across every process.
	exports := client.LeaseSemaphore("exports", latchkey.WithInitialPermits(10))
	err = exports.Do(ctx, 1, func(ctx context.Context) error {
		fmt.Println("exporting")
		return ctx.Err() // ctx ends if the permit is lost
	})
	if err != nil {
		log.Print(err)
	}
	// Output: exporting
}

// Thirty workers share ten permits.
func ExampleLeaseSemaphore_Do() {
	ctx, client := context.Background(), openClient()
	defer client.Close()
	slots := client.LeaseSemaphore("slots", latchkey.WithInitialPermits(10))

	var mu sync.Mutex
	var active, peak, finished int
	atLimit := make(chan struct{}) // blocks the first ten workers until all hold a permit
	work := func(context.Context) error {
		mu.Lock()
		if active++; active > peak {
			if peak = active; peak == 10 {
				close(atLimit)
			}
		}
		mu.Unlock()

		<-atLimit
		time.Sleep(20 * time.Millisecond)

		mu.Lock()
		defer mu.Unlock()
		active--
		finished++
		return nil
	}

	var workers sync.WaitGroup
	for range 30 {
		workers.Go(func() { exitOnError(slots.Do(ctx, 1, work)) })
	}
	workers.Wait()
	fmt.Printf("%d finished, at most %d at once\n", finished, peak)
	// Output: 30 finished, at most 10 at once
}

// A counter's permits have no owner, and are acquired and released in any amounts.
func ExampleSemaphore() {
	ctx, client := context.Background(), openClient()
	defer client.Close()
	credits := client.Semaphore("credits", latchkey.WithInitialPermits(100))

	exitOnError(credits.Acquire(ctx, 23))
	fmt.Println(credits.AvailablePermits(ctx))
	exitOnError(credits.Release(ctx, 10))
	fmt.Println(credits.AvailablePermits(ctx))
	// Output:
	// 77 <nil>
	// 87 <nil>
}

// A semaphore of one permit is a mutex. A store uses the fencing token to reject a stale
// holder.
func ExampleLease_Token() {
	ctx, client := context.Background(), openClient()
	defer client.Close()
	mutex := client.LeaseSemaphore("ledger", latchkey.WithInitialPermits(1))

	var maxToken int64
	write := func(holder string, token int64) {
		if token < maxToken {
			fmt.Println(holder, "is rejected")
			return
		}
		maxToken = token
		fmt.Println(holder, "writes")
	}

	first, err := mutex.Acquire(ctx, 1)
	exitOnError(err)
	write("first", first.Token())
	_, acquired, err := mutex.TryAcquire(ctx, 1)
	exitOnError(err)
	fmt.Println("acquired while held:", acquired)
	exitOnError(first.Release(ctx))

	second, err := mutex.Acquire(ctx, 1)
	exitOnError(err)
	write("second", second.Token())
	write("first", first.Token())
	exitOnError(second.Release(ctx))
	// Output:
	// first writes
	// acquired while held: false
	// second writes
	// first is rejected
}

// One lease expires after its TTL, and another is released by id.
func ExampleWithFixedTTL() {
	ctx, client := context.Background(), openClient()
	defer client.Close()
	seats := client.LeaseSemaphore("seats", latchkey.WithInitialPermits(1))

	start := time.Now()
	expiring, err := seats.Acquire(ctx, 1, latchkey.WithFixedTTL(2*time.Second))
	exitOnError(err)
	permanent, err := seats.Acquire(ctx, 1, latchkey.WithoutExpiry())
	exitOnError(err)
	fmt.Println("waited 2 s:", time.Since(start).Round(time.Second) >= 2*time.Second)
	fmt.Println("expired:", errors.Is(expiring.Release(ctx), latchkey.ErrLeaseLost))

	exitOnError(seats.Release(ctx, permanent.IDs()...)) // any process can do this
	fmt.Println(seats.AvailablePermits(ctx))
	// Output:
	// waited 2 s: true
	// expired: true
	// 1 <nil>
}

// A latch with a count of three blocks its waiter until the third count-down.
func ExampleLatch() {
	ctx, client := context.Background(), openClient()
	defer client.Close()
	shards := client.Latch("shards")
	_, err := shards.TrySetCount(ctx, 3)
	exitOnError(err)

	loaded := shards.WaitAsync(ctx)
	for range 3 {
		remaining, err := shards.Count(ctx)
		exitOnError(err)
		select {
		case <-loaded.Done():
		default:
			fmt.Println("waiting for", remaining)
		}
		exitOnError(shards.CountDown(ctx))
	}
	_, err = loaded.Result()
	exitOnError(err)
	fmt.Println("open")
	// Output:
	// waiting for 3
	// waiting for 2
	// waiting for 1
	// open
}

func openClient() *latchkey.Client {
	client, err := latchkey.Open(context.Background(), redisURL)
	exitOnError(err)
	return client
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
