package testutil

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// do sends the server a command with its arguments.
func (s *Server) do(words ...string) *redis.Cmd {
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	cmd := redis.NewCmd(context.Background(), args...)
	s.send(cmd)
	return cmd
}

// send runs cmd on a temporary connection, so that it does not affect tests that count
// connections or goroutines.
func (s *Server) send(cmd redis.Cmder) {
	if !s.isRunning() {
		cmd.SetErr(fmt.Errorf("%s is dead or paused", s.Addr))
		return
	}
	opts := s.Options()
	opts.Protocol = 2
	opts.MaxRetries = -1
	opts.DisableIdentity = true
	client := redis.NewClient(opts)
	defer client.Close()
	if err := client.Process(context.Background(), cmd); err != nil {
		cmd.SetErr(fmt.Errorf("%s on %s: %w", cmd.FullName(), s.Addr, err))
	}
}

// readFields runs a command that replies with name:value lines, such as INFO.
func (s *Server) readFields(command ...string) (map[string]string, error) {
	text, err := s.do(command...).Text()
	if err != nil {
		return nil, err
	}
	fields := make(map[string]string)
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, nil
}
