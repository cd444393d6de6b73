import java.util.Arrays;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Runs the workloads of throughput_test.go on java.util.concurrent.Semaphore, with a platform
 * thread for each goroutine. Usage: java JdkSemaphore.java
 */
public class JdkSemaphore {
    static final int BATCH = 100;
    static final int ROUNDS = 5;
    static final double ROUND_NANOS = 400e6;

    record Workload(String name, int threads, int permits, boolean yields) {}

    public static void main(String[] args) throws InterruptedException {
        Workload[] workloads = {
            new Workload("Uncontended", 1, 1, false),
            new Workload("Contended", 64, 1, false),
            new Workload("Parked", 64, 4, true),
        };
        for (Workload w : workloads) {
            report(w, false);
            report(w, true);
        }
    }

    static void report(Workload w, boolean fair) throws InterruptedException {
        // Growing the round until it is long enough also warms up the compiler.
        long pairs = 50_000;
        while (nanosPerPair(w, fair, pairs) * pairs < ROUND_NANOS) {
            pairs *= 2;
        }
        double[] rounds = new double[ROUNDS];
        for (int i = 0; i < ROUNDS; i++) {
            rounds[i] = nanosPerPair(w, fair, pairs);
        }
        Arrays.sort(rounds);
        System.out.printf("%-12s %-8s %9.1f ns/pair (%.1f to %.1f)%n",
                w.name(), fair ? "fair" : "nonfair", rounds[ROUNDS / 2], rounds[0], rounds[ROUNDS - 1]);
    }

    static double nanosPerPair(Workload w, boolean fair, long pairs) throws InterruptedException {
        Semaphore semaphore = new Semaphore(0, fair);
        AtomicLong batches = new AtomicLong(pairs / BATCH);
        Thread[] threads = new Thread[w.threads()];
        for (int i = 0; i < threads.length; i++) {
            threads[i] = new Thread(() -> {
                while (batches.getAndDecrement() > 0) {
                    runBatch(semaphore, w.yields());
                }
            });
            threads[i].start();
        }
        // The threads wait for the first permits, so starting them is not timed.
        long start = System.nanoTime();
        semaphore.release(w.permits());
        for (Thread t : threads) {
            t.join();
        }
        return (double) (System.nanoTime() - start) / pairs;
    }

    static void runBatch(Semaphore semaphore, boolean yields) {
        for (int i = 0; i < BATCH; i++) {
            try {
                semaphore.acquire(); // interruptible, as the Go side is cancellable
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
            if (yields) {
                Thread.yield();
            }
            semaphore.release();
        }
    }
}
