package peer;

import java.util.List;
import java.util.stream.LongStream;

/** A load's iteration count, with its elapsed time and wait percentiles in nanoseconds. */
record Timings(long iterations, long elapsed, long p50, long p99, long max) {
    static Timings of(long elapsed, LongStream waits) {
        long[] sorted = waits.sorted().toArray();
        return new Timings(
                sorted.length, elapsed,
                getPercentile(sorted, 50), getPercentile(sorted, 99), getPercentile(sorted, 100));
    }

    /** Returns the nearest-rank percentile. */
    private static long getPercentile(long[] sorted, long percent) {
        int rank = (int) ((sorted.length * percent + 99) / 100);
        return rank == 0 ? 0 : sorted[rank - 1];
    }

    List<Long> toList() {
        return List.of(iterations, elapsed, p50, p99, max);
    }
}
