package peer;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.function.Predicate;
import java.util.stream.LongStream;

/** Worker threads that start together, and stop together if one fails. */
final class WorkerGroup implements AutoCloseable {
    interface Task {
        void run() throws InterruptedException;
    }

    /** One iteration of a worker's loop. It returns the nanoseconds spent in the timed Redisson call. */
    interface Iteration {
        long run() throws InterruptedException;
    }

    private final List<Thread> threads = new ArrayList<>();
    private final CountDownLatch startSignal = new CountDownLatch(1);
    private final BlockingQueue<Task> outcomes = new LinkedBlockingQueue<>();
    // Written before startSignal is counted down, which publishes it to the workers.
    private long startedAt;

    /** Repeats each iteration on its own thread. Iterations in progress after duration finish and are counted. */
    static Timings repeat(List<Iteration> iterations, Duration duration) throws InterruptedException {
        long limit = duration.toNanos();
        var waits = new ArrayList<LongStream.Builder>();
        try (var group = new WorkerGroup()) {
            for (var iteration : iterations) {
                var workerWaits = LongStream.builder();
                waits.add(workerWaits);
                group.add(() -> {
                    while (group.getElapsedNanos() < limit) {
                        workerWaits.add(iteration.run());
                    }
                });
            }
            group.start();
            group.join();
            long elapsed = group.getElapsedNanos();
            return Timings.of(elapsed, waits.stream().flatMapToLong(LongStream.Builder::build));
        }
    }

    void add(Task task) {
        var thread = new Thread(() -> {
            try {
                startSignal.await();
                task.run();
                outcomes.add(() -> {});
            } catch (InterruptedException | RuntimeException | Error failure) {
                outcomes.add(() -> {
                    throw failure;
                });
            }
        });
        threads.add(thread);
        thread.start();
    }

    void start() {
        startedAt = System.nanoTime();
        startSignal.countDown();
    }

    /** Waits until every worker's thread meets the condition, or one has ended. */
    void awaitAll(Predicate<Thread> condition) throws InterruptedException {
        while (outcomes.isEmpty() && !threads.stream().allMatch(condition)) {
            Thread.sleep(5);
        }
    }

    /** Waits for every worker to end, and throws the first failure as soon as it happens. */
    void join() throws InterruptedException {
        for (int i = 0; i < threads.size(); i++) {
            outcomes.take().run();
        }
    }

    private long getElapsedNanos() {
        return System.nanoTime() - startedAt;
    }

    @Override
    public void close() {
        threads.forEach(Thread::interrupt);
    }
}
