package transport

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
)

// Starting a script costs Redis as much as running it on a small batch, so small
// batches for one server are packed into one command.
const (
	batchesPerCommand = 32
	maxPackedWork     = 16
)

// A command is one script call, on the batches of one or more streams.
type command struct {
	streams []*Stream
	cmd     *redis.StringCmd
}

// A scriptContext is the arguments that common/context.lua describes.
type scriptContext struct {
	flags           string
	label, serverID any // converted once
	recoveryMillis  int64
}

func (s *Stream) canBePacked() bool {
	return s.hasRecord && s.batch.Work <= maxPackedWork && !s.needsSource && !s.isOutOfMemory
}

// dropRepeatedSources leaves each script's source to the first stream that needs it. A
// copy for each would delay the pipeline, and so the restores after a restart.
func dropRepeatedSources(streams []*Stream) {
	var sent []*scripts.Script
	for _, s := range streams {
		s.needsSource = s.needsSource && !slices.Contains(sent, s.batch.Script)
		if s.needsSource {
			sent = append(sent, s.batch.Script)
		}
	}
}

// packCommands appends commands for streams, with neighbours together if they may be.
func packCommands(commands []command, streams []*Stream, allowsPacking bool) []command {
	dropRepeatedSources(streams)
	for len(streams) > 0 {
		n, first := 1, streams[0]
		if allowsPacking && first.canBePacked() {
			for n < min(len(streams), batchesPerCommand) && streams[n].canBePacked() && streams[n].batch.Script == first.batch.Script {
				n++
			}
		}
		commands, streams = append(commands, command{streams: streams[:n]}), streams[n:]
	}
	return commands
}

// build makes the command that common/dedup.lua describes.
func (c *command) build(sc scriptContext) redis.Cmder {
	const contextArgCount, dedupArgCount = 4, 3
	first, size := c.streams[0], 3+contextArgCount
	for _, s := range c.streams {
		size += len(s.batch.Keys) + dedupArgCount + len(s.batch.Args)
	}
	args := append(make([]any, 0, size), "evalsha", first.batch.Script.Digest, len(first.batch.Keys)*len(c.streams))
	if first.needsSource {
		args[0], args[1] = "eval", first.batch.Script.Source
	}
	for _, s := range c.streams {
		args = append(args, s.batch.Keys...)
	}
	if first.isOutOfMemory {
		sc.flags += string(flagOutOfMemory)
	}
	args = append(args, sc.flags, sc.label, sc.serverID, sc.recoveryMillis)
	for _, s := range c.streams {
		args = append(append(args, dedupArgCount+len(s.batch.Args), s.sequence, s.deadline), s.batch.Args...)
	}
	c.cmd = redis.NewStringCmd(context.Background(), args...)
	return c.cmd
}

// readReply returns the server's time and the rest of the reply, a line for each batch.
func (c *command) readReply() (serverMicros int64, lines string, err error) {
	reply, err := c.cmd.Result()
	if err != nil {
		return 0, "", err
	}
	timeText, lines, _ := strings.Cut(reply, "\n")
	s := schema.NewScanner(timeText)
	serverMicros = s.ReadInt()
	if len(c.streams) > 1 && strings.Count(lines, "\n") != len(c.streams)-1 {
		return 0, "", fmt.Errorf("%w: expected %d lines in %.80q", schema.ErrMalformed, len(c.streams), lines)
	}
	return serverMicros, lines, s.Finish()
}

// A batchStatus is what became of one batch; see common/dedup.lua.
type batchStatus string

const (
	statusOK         batchStatus = "ok"
	statusDuplicate  batchStatus = "duplicate"
	statusExpired    batchStatus = "expired"
	statusRecovering batchStatus = "recovering"
	statusRefused    batchStatus = "refused"
	statusSingle     batchStatus = "single"
)

// A batchResult is one line of a reply.
type batchResult struct {
	status        batchStatus
	body          string
	appliedMicros int64         // for statusOK and statusDuplicate
	retryAfter    time.Duration // for statusRecovering
}

func parseBatchResult(line string, serverMicros int64) (batchResult, error) {
	status, body, _ := strings.Cut(line, " ")
	r, s := batchResult{status: batchStatus(status), body: body, appliedMicros: serverMicros}, schema.NewScanner(body)
	switch r.status {
	case statusOK, statusExpired, statusRefused, statusSingle:
	case statusDuplicate:
		r.appliedMicros, r.body = s.ReadInt(), s.ReadRest()
	case statusRecovering:
		r.retryAfter = time.Duration(s.ReadIntInRange(0, 1<<32)) * time.Millisecond
	default:
		return r, fmt.Errorf("%w: unknown status in %.80q", schema.ErrMalformed, line)
	}
	return r, s.Err()
}
