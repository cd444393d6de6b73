package peer;

import java.lang.reflect.InvocationTargetException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

/**
 * One method call on a Redisson object: {@code NAME METHOD [TYPE VALUE]...}.
 *
 * <p>The types pick the overload. Reflection lets one program offer every method of every
 * release, including those that an older one lacks.
 */
final class Call {
    private final String name;
    private final String method;
    private final List<Class<?>> types = new ArrayList<>();
    private final List<Object> arguments = new ArrayList<>();

    private Call(String name, String method) {
        this.name = name;
        this.method = method;
    }

    static Call parse(Request request) {
        var call = new Call(request.next(), request.next());
        while (request.hasNext()) {
            var type = request.next();
            switch (type) {
                case "int" -> call.add(int.class, request.nextInt());
                case "long" -> call.add(long.class, request.nextLong());
                case "string" -> call.add(String.class, request.next());
                case "list" -> call.add(List.class, request.nextList());
                case "duration" -> call.add(Duration.class, request.nextDuration());
                case "unit" -> call.add(TimeUnit.class, TimeUnit.valueOf(request.next()));
                default -> throw new IllegalArgumentException("unknown type " + type);
            }
        }
        return call;
    }

    private <T> void add(Class<T> type, T argument) {
        types.add(type);
        arguments.add(argument);
    }

    /** Makes the call and returns its result as a list, which is empty for void and for null. */
    <T> List<?> invoke(Class<T> api, Function<String, T> open) throws Throwable {
        var target = api.getMethod(method, types.toArray(Class<?>[]::new));
        Object result;
        try {
            result = target.invoke(open.apply(name), arguments.toArray());
        } catch (InvocationTargetException e) {
            throw e.getCause();
        }
        if (result == null) {
            return List.of();
        }
        return result instanceof List<?> list ? list : List.of(result);
    }
}
