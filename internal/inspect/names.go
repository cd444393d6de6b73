package inspect

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/transport"
)

const keysPerScan = 2000

// ListNames returns, in order, the names that have a state key.
func (in Inspector) ListNames(ctx context.Context) ([]schema.Name, error) {
	primaries, err := in.Dispatcher.Retry(ctx, in.Timeout, in.Dispatcher.ListPrimaries)
	if err != nil {
		return nil, err
	}
	var names []schema.Name
	for _, primary := range primaries {
		for cursor, hasMore := uint64(0), true; hasMore; hasMore = cursor != 0 {
			var keys []string
			if keys, cursor, err = in.scanStateKeys(ctx, primary, cursor); err != nil {
				return nil, err
			}
			if names, err = in.appendNames(ctx, names, keys); err != nil {
				return nil, err
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (in Inspector) scanStateKeys(ctx context.Context, primary transport.Primary, cursor uint64) ([]string, uint64, error) {
	command, err := in.Dispatcher.Retry(ctx, in.Timeout, func(ctx context.Context) (command *redis.ScanCmd, err error) {
		err = primary.Read(ctx, func(pipe redis.Pipeliner) { command = pipe.Scan(ctx, cursor, schema.StateKeyPattern, keysPerScan) })
		if err == nil {
			err = command.Err()
		}
		return command, err
	})
	if err != nil {
		return nil, 0, err
	}
	return command.Result()
}

func (in Inspector) appendNames(ctx context.Context, names []schema.Name, keys []string) ([]schema.Name, error) {
	// A state key is in the slot of its name, so it routes like one.
	routes := make([]schema.Name, len(keys))
	for i, key := range keys {
		routes[i] = schema.Name(key)
	}
	identities, err := in.readEach(ctx, routes, func(pipe redis.Pipeliner, i int) *redis.StringCmd { return pipe.HGet(ctx, keys[i], "object") })
	// SCAN also returns keys that the ACL denies this user, and keys of other types.
	for i, identity := range identities {
		if name := schema.ParseIdentity(identity.Val()).Name; name.StateKey() == keys[i] {
			names = append(names, name)
		}
	}
	return names, err
}
