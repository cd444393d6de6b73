// Package rediscpu measures the CPU time of Redis servers.
package rediscpu

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// Read returns the total user and system time that servers have used.
func Read(ctx context.Context, servers ...*redis.Client) (time.Duration, error) {
	var total time.Duration
	for _, server := range servers {
		info := server.InfoMap(ctx, "cpu")
		if err := info.Err(); err != nil {
			return 0, err
		}
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			used, err := time.ParseDuration(info.Item("CPU", field) + "s")
			if err != nil {
				return 0, fmt.Errorf("read %s: %w", field, err)
			}
			total += used
		}
	}
	return total, nil
}
