package peer;

// NameMapper is in the first package in Redisson 3, and in the second in Redisson 4.
import org.redisson.api.*;
import org.redisson.config.*;

/** Stores every object under a prefix. */
record PrefixMapper(String prefix) implements NameMapper {
    @Override
    public String map(String name) {
        return prefix + name;
    }

    @Override
    public String unmap(String name) {
        return name.substring(prefix.length());
    }
}
