package peer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.redisson.api.RCountDownLatch;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RSemaphore;

/**
 * Drives Redisson from standard input, until that closes.
 *
 * <pre>
 * usage:    peer.Main single|cluster HOST:PORT...
 *
 * request:  ID COMMAND ARGUMENT...
 *           ID interrupt
 * reply:    ID ok VALUE...
 *           ID error CLASS MESSAGE
 * </pre>
 *
 * Each is one line of URL-encoded tokens, separated by single spaces. Times are in nanoseconds.
 * Every request has a thread of its own, so replies come in any order.
 */
public final class Main {
    private final Clients clients;
    private final Map<String, Thread> running = new ConcurrentHashMap<>();

    private Main(Clients clients) {
        this.clients = clients;
    }

    public static void main(String[] args) throws IOException {
        if (args.length < 2 || !args[0].matches("single|cluster")) {
            System.err.println("usage: peer.Main single|cluster HOST:PORT...");
            System.exit(2);
        }
        var addresses = List.of(args).subList(1, args.length);
        var peer = new Main(new Clients(args[0].equals("cluster"), addresses));
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        try {
            input.lines().map(Request::new).forEach(peer::accept);
        } catch (RuntimeException e) {
            e.printStackTrace();
            System.exit(1);
        }
        // Redisson's shutdown takes seconds per client and releases no permit.
        System.exit(0);
    }

    private void accept(Request request) {
        if (request.command().equals("interrupt")) {
            var thread = running.get(request.id());
            if (thread != null) {
                thread.interrupt();
            }
            return;
        }
        var thread = new Thread(() -> respond(request), "request-" + request.id());
        running.put(request.id(), thread);
        thread.start();
    }

    private void respond(Request request) {
        String reply;
        try {
            reply = request.formatResult(execute(request));
        } catch (Throwable failure) {
            reply = request.formatError(failure);
        }
        running.remove(request.id());
        System.out.println(reply);
    }

    private List<?> execute(Request request) throws Throwable {
        return switch (request.command()) {
            case "connect" -> List.of(clients.getClients(request.nextInt()).size());
            case "compilation-time" -> List.of(
                    MILLISECONDS.toNanos(ManagementFactory.getCompilationMXBean().getTotalCompilationTime()));
            case "semaphore" -> Call.parse(request)
                    .invoke(RSemaphore.class, clients.getDefault()::getSemaphore);
            case "lease-semaphore" -> Call.parse(request)
                    .invoke(RPermitExpirableSemaphore.class, clients.getDefault()::getPermitExpirableSemaphore);
            case "latch" -> Call.parse(request)
                    .invoke(RCountDownLatch.class, clients.getDefault()::getCountDownLatch);
            case "permit-load" -> PermitLoad.parse(request, clients).run();
            case "count-down-load" -> CountDownLoad.parse(request, clients).run();
            case "wake-load" -> WakeLoad.parse(request, clients).run();
            default -> throw new IllegalArgumentException("unknown command " + request.command());
        };
    }
}
