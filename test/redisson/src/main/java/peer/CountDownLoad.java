package peer;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.redisson.api.RedissonClient;

/** Workers that count one latch down as fast as they can. */
record CountDownLoad(String name, List<RedissonClient> clients, int workers, Duration duration) {
    /** More than any run can count down, yet exact as a Lua number. */
    private static final long COUNT = 1L << 40;

    static CountDownLoad parse(Request request, Clients clients) {
        return new CountDownLoad(
                request.next(),
                clients.getClients(request.nextPositive("clients")),
                request.nextPositive("workers"),
                request.nextDuration());
    }

    /** Returns the timings, having checked that every call counted once. */
    List<Long> run() throws InterruptedException {
        var iterations = new ArrayList<WorkerGroup.Iteration>();
        for (int i = 0; i < workers; i++) {
            var latch = clients.get(i % clients.size()).getCountDownLatch(name);
            iterations.add(() -> {
                long startedAt = System.nanoTime();
                latch.countDown();
                return System.nanoTime() - startedAt;
            });
        }

        var latch = clients.getFirst().getCountDownLatch(name);
        if (!latch.trySetCount(COUNT)) {
            throw new IllegalStateException(name + " is already set");
        }
        var timings = WorkerGroup.repeat(iterations, duration);
        long counted = COUNT - latch.getCount();
        latch.delete();
        if (counted != timings.iterations()) {
            throw new IllegalStateException(
                    timings.iterations() + " calls counted " + name + " down by " + counted);
        }
        return timings.toList();
    }
}
