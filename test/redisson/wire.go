package redisson

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A JavaError is an exception thrown by Redisson, or by a load that detected
// a violated invariant.
type JavaError struct {
	Class   string // such as "java.lang.IllegalArgumentException"
	Message string
}

func (e *JavaError) Error() string {
	return "peer: " + e.Class + ": " + e.Message
}

func formatRequest(id, command string, args []any) string {
	tokens := []string{id, command}
	for _, arg := range args {
		switch arg := arg.(type) {
		case time.Duration:
			tokens = append(tokens, strconv.FormatInt(arg.Nanoseconds(), 10))
		case []string:
			tokens = append(append(tokens, strconv.Itoa(len(arg))), arg...)
		default:
			tokens = append(tokens, fmt.Sprint(arg))
		}
	}
	for i, token := range tokens {
		tokens[i] = url.QueryEscape(token)
	}
	return strings.Join(tokens, " ") + "\n"
}

// A reply is the values that a request returned, or why it returned none.
type reply struct {
	values []string
	err    error
}

func parseReply(line string) (id string, r reply) {
	tokens := strings.Split(strings.TrimRight(line, "\r\n"), " ")
	id = tokens[0]
	for i, token := range tokens {
		var err error
		if tokens[i], err = url.QueryUnescape(token); err != nil {
			return id, reply{err: fmt.Errorf("peer: malformed reply %q: %w", line, err)}
		}
	}
	switch {
	case len(tokens) >= 2 && tokens[1] == "ok":
		return id, reply{values: tokens[2:]}
	case len(tokens) == 4 && tokens[1] == "error":
		return id, reply{err: &JavaError{Class: tokens[2], Message: tokens[3]}}
	default:
		return id, reply{err: fmt.Errorf("peer: malformed reply %q", line)}
	}
}

// scan stores the values through pointers to booleans, integers or durations.
func (r reply) scan(targets ...any) error {
	if r.err != nil {
		return r.err
	}
	if len(r.values) != len(targets) {
		return fmt.Errorf("peer: reply %q: expected %d values", r.values, len(targets))
	}
	for i, value := range r.values {
		if _, err := fmt.Sscan(value, targets[i]); err != nil {
			return fmt.Errorf("peer: reply %q: %w", r.values, err)
		}
	}
	return nil
}

// scanValue returns the only value of a reply.
func scanValue[T bool | int | ~int64](r reply) (T, error) {
	var value T
	err := r.scan(&value)
	return value, err
}
