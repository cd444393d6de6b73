package peer;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.LongAccumulator;
import org.redisson.api.RAtomicLong;
import org.redisson.api.RedissonClient;

/** Workers that each acquire one permit, hold it and release it, repeatedly. */
record PermitLoad(
        String kind,
        List<String> names,
        List<RedissonClient> clients,
        int workers,
        int permits,
        Duration hold,
        Duration leaseTime,
        Duration duration,
        String holderCountKey) {

    /** Either kind of semaphore. */
    private interface Permits {
        /** Acquires a permit, and returns the action that releases it. */
        Runnable acquire() throws InterruptedException;
    }

    static PermitLoad parse(Request request, Clients clients) {
        return new PermitLoad(
                request.next(),
                request.nextList(),
                clients.getClients(request.nextPositive("clients")),
                request.nextPositive("workers"),
                request.nextPositive("permits"),
                request.nextDuration(),
                request.nextDuration(),
                request.nextDuration(),
                request.next());
    }

    PermitLoad {
        if (names.isEmpty()) {
            throw new IllegalArgumentException("no names");
        }
    }

    /** Returns the timings, the most holders of one name, and the highest value of holderCountKey. */
    List<Long> run() throws InterruptedException {
        var holdersByName = names.stream().map(name -> new AtomicInteger()).toList();
        var peak = new LongAccumulator(Math::max, 0);
        var sharedPeak = new LongAccumulator(Math::max, 0);

        var iterations = new ArrayList<WorkerGroup.Iteration>();
        for (int i = 0; i < workers; i++) {
            var client = clients.get(i % clients.size());
            var name = names.get(i % names.size());
            var holders = holdersByName.get(i % names.size());
            var semaphore = openSemaphore(client, name);
            var sharedHolderCount = holderCountKey.isEmpty() ? null : client.getAtomicLong(holderCountKey);
            iterations.add(() -> {
                long startedAt = System.nanoTime();
                var release = semaphore.acquire();
                long waited = System.nanoTime() - startedAt;
                peak.accumulate(addHolder(name, holders));
                holdPermit(sharedHolderCount, sharedPeak);
                holders.decrementAndGet();
                release.run();
                return waited;
            });
        }

        var report = new ArrayList<>(WorkerGroup.repeat(iterations, duration).toList());
        report.add(peak.get());
        report.add(sharedPeak.get());
        return report;
    }

    private Permits openSemaphore(RedissonClient client, String name) {
        switch (kind) {
            case "counter" -> {
                var semaphore = client.getSemaphore(name);
                semaphore.trySetPermits(permits);
                return () -> {
                    semaphore.acquire();
                    return semaphore::release;
                };
            }
            case "lease" -> {
                var semaphore = client.getPermitExpirableSemaphore(name);
                semaphore.trySetPermits(permits);
                long millis = leaseTime.isZero() ? -1 : leaseTime.toMillis();
                return () -> {
                    var id = semaphore.acquire(millis, MILLISECONDS);
                    return () -> semaphore.release(id);
                };
            }
            default -> throw new IllegalArgumentException("unknown kind '" + kind + "'");
        }
    }

    private int addHolder(String name, AtomicInteger holders) {
        int held = holders.incrementAndGet();
        if (held > permits) {
            throw new IllegalStateException(name + " has " + held + " holders, over its limit of " + permits);
        }
        return held;
    }

    private void holdPermit(RAtomicLong sharedHolderCount, LongAccumulator sharedPeak) throws InterruptedException {
        if (sharedHolderCount == null) {
            sleepForHold();
            return;
        }
        sharedPeak.accumulate(sharedHolderCount.incrementAndGet());
        sleepForHold();
        sharedHolderCount.decrementAndGet();
    }

    /** Skips a zero hold, for which Thread.sleep would yield the processor. */
    private void sleepForHold() throws InterruptedException {
        if (hold.isPositive()) {
            Thread.sleep(hold);
        }
    }
}
