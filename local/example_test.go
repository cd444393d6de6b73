package local_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/latchkey/latchkey/local"
)

// Thirty workers share ten permits, so at most ten are active at once.
func ExampleSemaphore() {
	ctx := context.Background()
	sem := local.NewSemaphore(10)

	var (
		mu                   sync.Mutex
		active, peak, served int
	)
	atLimit := local.NewLatch(10)
	work := func() {
		mu.Lock()
		active++
		peak = max(peak, active)
		mu.Unlock()

		atLimit.CountDown()
		<-atLimit.Done() // blocks the first ten workers until all hold a permit
		time.Sleep(time.Millisecond)

		mu.Lock()
		active--
		served++
		mu.Unlock()
	}

	var wg sync.WaitGroup
	for range 30 {
		wg.Go(func() {
			if err := sem.Acquire(ctx, 1); err != nil {
				return
			}
			defer sem.Release(1)
			work()
		})
	}
	wg.Wait()
	fmt.Printf("%d workers served, at most %d at once\n", served, peak)
	// Output: 30 workers served, at most 10 at once
}

// A deadline bounds the wait. A request that times out acquires nothing.
func ExampleSemaphore_Acquire() {
	sem := local.NewFairSemaphore(2)

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	fmt.Println(sem.Acquire(ctx, 3))
	fmt.Println(sem.AvailablePermits())
	// Output:
	// context deadline exceeded
	// 2
}

// A limit can shrink while it is in use: holders keep their permits, and the count is
// negative until enough are released.
func ExampleSemaphore_ReducePermits() {
	sem := local.NewSemaphore(10)
	sem.AcquireUninterruptibly(8)

	sem.ReducePermits(5)
	fmt.Println(sem.AvailablePermits())
	sem.Release(8)
	fmt.Println(sem.AvailablePermits())
	// Output:
	// -3
	// 5
}

func ExampleLatch() {
	squares := make([]int, 3)
	done := local.NewLatch(3)
	for i := range squares {
		go func() {
			defer done.CountDown()
			squares[i] = i * i
		}()
	}
	if err := done.Wait(context.Background()); err != nil {
		return
	}
	fmt.Println(squares)
	// Output: [0 1 4]
}
