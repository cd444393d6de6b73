package peer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.net.URLDecoder;
import java.net.URLEncoder;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/** One line of input, read from left to right, and the formats of its reply. */
final class Request {
    private final Deque<String> tokens = new ArrayDeque<>();
    private final String id;
    private final String command;

    Request(String line) {
        for (var token : line.split(" ", -1)) {
            tokens.add(URLDecoder.decode(token, UTF_8));
        }
        id = next();
        command = next();
    }

    String id() {
        return id;
    }

    String command() {
        return command;
    }

    boolean hasNext() {
        return !tokens.isEmpty();
    }

    String next() {
        if (!hasNext()) {
            throw new IllegalArgumentException("too few arguments");
        }
        return tokens.remove();
    }

    int nextInt() {
        return Integer.parseInt(next());
    }

    int nextPositive(String parameter) {
        int n = nextInt();
        if (n <= 0) {
            throw new IllegalArgumentException(parameter + " must be positive, not " + n);
        }
        return n;
    }

    long nextLong() {
        return Long.parseLong(next());
    }

    Duration nextDuration() {
        return Duration.ofNanos(nextLong());
    }

    /** Reads a length, then that many tokens. */
    List<String> nextList() {
        return Stream.generate(this::next).limit(nextInt()).toList();
    }

    String formatResult(List<?> values) {
        return formatLine(Stream.concat(Stream.of(id, "ok"), values.stream()));
    }

    String formatError(Throwable failure) {
        // Redisson often gives the reason only in a cause.
        var message = Stream.iterate(failure, Objects::nonNull, Throwable::getCause)
                .map(Throwable::getMessage)
                .filter(Objects::nonNull)
                .collect(joining(": "));
        return formatLine(Stream.of(id, "error", failure.getClass().getName(), message));
    }

    private static String formatLine(Stream<?> tokens) {
        return tokens.map(token -> URLEncoder.encode(String.valueOf(token), UTF_8)).collect(joining(" "));
    }
}
