package peer;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.LongAccumulator;
import java.util.stream.Stream;
import org.redisson.api.RedissonClient;
import org.redisson.misc.ReclosableLatch;

/** Waiters blocked on one latch, woken by its last count-down. */
record WakeLoad(String name, List<RedissonClient> clients, int waiters, int rounds) {
    static WakeLoad parse(Request request, Clients clients) {
        return new WakeLoad(
                request.next(),
                clients.getClients(request.nextPositive("clients")),
                request.nextPositive("waiters"),
                request.nextPositive("rounds"));
    }

    /** Returns, for each round, the time from calling countDown until the last waiter has returned. */
    List<Long> run() throws InterruptedException {
        var times = new ArrayList<Long>();
        for (int i = 0; i < rounds; i++) {
            times.add(runRound());
        }
        return times;
    }

    private long runRound() throws InterruptedException {
        var opener = clients.getFirst().getCountDownLatch(name);
        if (!opener.trySetCount(1)) {
            throw new IllegalStateException(name + " is already set");
        }
        var lastWokenAt = new LongAccumulator(Math::max, Long.MIN_VALUE);
        var stillWaiting = new CountDownLatch(waiters);
        try (var group = new WorkerGroup()) {
            for (int i = 0; i < waiters; i++) {
                var latch = clients.get(i % clients.size()).getCountDownLatch(name);
                group.add(() -> {
                    latch.await();
                    lastWokenAt.accumulate(System.nanoTime());
                    // A thread's exit would take processor time from those still waking.
                    stillWaiting.countDown();
                    stillWaiting.await();
                });
            }
            group.start();
            group.awaitAll(WakeLoad::isWaitingForMessage);

            long countedDownAt = System.nanoTime();
            opener.countDown();
            group.join();
            return lastWokenAt.get() - countedDownAt;
        }
    }

    /** Distinguishes a blocked waiter from one that is still subscribing or reading the count. */
    private static boolean isWaitingForMessage(Thread waiter) {
        // The park blocker can't be used: from Redisson 4.9.0 it is a JDK class.
        return waiter.getState() == Thread.State.WAITING
                && Stream.of(waiter.getStackTrace())
                        .anyMatch(frame -> frame.getClassName().equals(ReclosableLatch.class.getName()));
    }
}
