package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
	"github.com/latchkey/latchkey/internal/supervisor"
	"github.com/latchkey/latchkey/internal/transport"
)

// Exit statuses, compatible with coreutils timeout.
const (
	statusLatchFailed = 122
	statusLeaseLost   = 123
	statusTimedOut    = 124
	statusFailed      = 125
	statusCannotRun   = 126
	statusNotFound    = 127
)

const serverSetting = "--redis or $" + urlVariable

// An exitCodeError sets the exit status without printing a message.
type exitCodeError supervisor.Exit

func (e exitCodeError) Error() string { return fmt.Sprintf("exit status %d", e.Status) }

// A busyError ends a wait for an object that is in use. Its status is --busy-exit-code.
type busyError struct {
	error
	status int
}

// A usageError is an invalid command line.
type usageError struct{ error }

func newUsageError(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A hintedError has a hint that tells the user what to do next.
type hintedError struct {
	error
	hint string
}

func (e hintedError) Unwrap() error { return e.error }

func withHint(err error, format string, args ...any) error {
	return hintedError{err, fmt.Sprintf(format, args...)}
}

// exitOnError prints err, which cmd returned, and exits with its status.
func exitOnError(cmd *cobra.Command, err error) {
	if err == nil {
		return
	}
	if exitCode, ok := errors.AsType[exitCodeError](err); ok {
		supervisor.Exit(exitCode).ExitProcess()
	}
	// The library's message names a Go option.
	if refusal, ok := errors.AsType[transport.EvictionPolicyError](err); ok {
		err = withHint(fmt.Errorf("the server's maxmemory-policy %s can evict a semaphore or latch that is in use", refusal.Policy),
			"set it to noeviction, or accept the risk with allow_eviction=true in the query of "+serverSetting)
	}
	printError(withHint(err, "%s", getHint(cmd, err)))
	os.Exit(getExitStatus(err))
}

func getExitStatus(err error) int {
	_, startFailed := errors.AsType[supervisor.StartError](err)
	busy, isBusy := errors.AsType[busyError](err)
	switch {
	case startFailed && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)):
		return statusNotFound
	case startFailed:
		return statusCannotRun
	case errors.Is(err, latchkey.ErrLatchFailed):
		return statusLatchFailed
	case errors.Is(err, latchkey.ErrLeaseLost):
		return statusLeaseLost
	case isBusy:
		return busy.status
	}
	return statusFailed
}

func getHint(cmd *cobra.Command, err error) string {
	if hinted, ok := errors.AsType[hintedError](err); ok {
		return hinted.hint
	}
	_, isUsageError := errors.AsType[usageError](err)
	networkErr, isNetworkError := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, latchkey.ErrUnconfirmed):
		return "it may have taken effect, so check 'latchkey status' before you repeat it"
	case redis.IsAuthError(err):
		return "check the user and password in " + serverSetting
	case isNetworkError && networkErr.Op == "remote error": // a TLS alert
		return "the server may demand a client certificate, so check cert_file and key_file in " + serverSetting
	case redis.IsPermissionError(err):
		return "check the user's ACL rule"
	case errors.Is(err, latchkey.ErrUnavailable):
		return "check the server, and " + serverSetting
	case errors.Is(err, latchkey.ErrExceedsCapacity) && !errors.Is(err, latchkey.ErrInvalidArgument):
		return "lower the weight, or raise the total or the limit with 'latchkey set'"
	case errors.Is(err, latchkey.ErrWrongKind):
		return "use another name, or the commands for its kind"
	case isUsageError, errors.Is(err, latchkey.ErrInvalidArgument):
		return fmt.Sprintf("see '%s --help'", cmd.CommandPath())
	}
	return "see 'latchkey status'"
}

// printError prints err as one line, followed by its hint.
func printError(err error) { fmt.Fprintln(os.Stderr, "latchkey:", formatError(err)) }

func formatError(err error) string {
	message := strings.TrimPrefix(err.Error(), "latchkey: ")
	message = redactPasswords(strings.NewReplacer("\nlatchkey: ", "; ", ": latchkey: ", ": ").Replace(message))
	if hinted, ok := errors.AsType[hintedError](err); ok {
		message += "; " + redactPasswords(hinted.hint)
	}
	return display.Escape(message)
}

// redactPasswords covers a URL passed as the wrong argument, which an error may quote.
// An unescaped password can contain "&", so the rest of the quoted text is redacted.
func redactPasswords(message string) string {
	const unquoted = `(?:\\.|[^"\\])*`
	if strings.Contains(message, "password=") {
		// An "@" may be in either password, so nothing after the scheme is safe.
		return regexp.MustCompile(`(://|password=)`+unquoted).ReplaceAllString(message, "$1***")
	}
	return regexp.MustCompile(`(://[^:/@\s]*:).*@|(://)[^/\s]*@`).ReplaceAllString(message, "$1$2***@")
}
