package peer;

import java.util.ArrayList;
import java.util.List;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.BaseConfig;
import org.redisson.config.Config;

/**
 * Redisson clients with the default configuration, apart from an optional name prefix. They are
 * kept from one request to the next, so that a warm-up run includes the cost of connecting and a
 * measured run does not.
 */
final class Clients {
    private final boolean cluster;
    private final String[] urls;
    private final List<RedissonClient> connected = new ArrayList<>();

    Clients(boolean cluster, List<String> addresses) {
        this.cluster = cluster;
        this.urls = addresses.stream().map(address -> "redis://" + address).toArray(String[]::new);
    }

    /** Returns the client that makes single calls. */
    RedissonClient getDefault() {
        return getClients(1).getFirst();
    }

    /** Returns n clients, connecting those that are missing. */
    synchronized List<RedissonClient> getClients(int n) {
        while (connected.size() < n) {
            connected.add(Redisson.create(createConfig()));
        }
        return List.copyOf(connected.subList(0, n));
    }

    private Config createConfig() {
        var config = new Config();
        BaseConfig<?> servers = cluster
                ? config.useClusterServers().addNodeAddress(urls)
                : config.useSingleServer().setAddress(urls[0]);
        var prefix = System.getProperty("peer.namePrefix", "");
        if (!prefix.isEmpty()) {
            servers.setNameMapper(new PrefixMapper(prefix));
        }
        return config;
    }
}
