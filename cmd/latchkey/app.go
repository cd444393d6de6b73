package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/supervisor"
)

const (
	urlVariable       = "LATCHKEY_REDIS_URL"
	namespaceVariable = "LATCHKEY_NAMESPACE"
	defaultURL        = "redis://localhost:6379"
)

// An app holds the global flags.
type app struct {
	url, namespace, label textFlag
}

// A clientConfig is the global flags, with their defaults applied.
type clientConfig struct{ url, namespace, label string }

func (a *app) getClientConfig() clientConfig {
	a.setDefaultLabel("latchkey")
	return clientConfig{
		url:       cmp.Or(string(a.url), os.Getenv(urlVariable), defaultURL),
		namespace: cmp.Or(string(a.namespace), os.Getenv(namespaceVariable)),
		label:     string(a.label),
	}
}

func (c clientConfig) openClient(ctx context.Context, logger *slog.Logger) (*latchkey.Client, error) {
	return latchkey.Open(ctx, c.url, latchkey.WithNamespace(c.namespace), latchkey.WithLabel(c.label), latchkey.WithLogger(logger))
}

// setDefaultLabel derives the label from program, unless --label is set.
func (a *app) setDefaultLabel(program string) {
	if a.label == "" {
		host, _ := os.Hostname()
		a.label = textFlag(fmt.Sprintf("%s/%s[%d]", host, filepath.Base(program), os.Getpid()))
	}
}

// A session is one command's connection.
type session struct {
	*latchkey.Client
	clientConfig
	// waitDeadline is when --wait elapses; zero without that flag.
	waitDeadline time.Time
	// takeSignals stops signals from ending the session's context, and returns
	// the channel on which they arrive.
	takeSignals  func() chan os.Signal
	hasLeftQueue bool // a queued request has timed out
}

// An action implements a command. Its context ends on a signal.
type action func(ctx context.Context, s *session, args []string) error

// withClient returns a cobra handler that connects to the server and calls act. With
// wait, which may be nil, it retries the connection until --wait has elapsed.
func (a *app) withClient(wait *waitFlags, act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, takeSignals := withSignalCancel(cmd.Context())
		s := &session{clientConfig: a.getClientConfig(), takeSignals: takeSignals}
		if wait != nil && wait.timeout.isSet {
			s.waitDeadline = time.Now().Add(wait.timeout.value)
		}
		err := s.retryDuringOutage(ctx, func() (err error) {
			s.Client, err = s.openClient(ctx, newLogger())
			return err
		})
		if err == nil {
			err = act(ctx, s, args)
			err = s.joinCloseError(err, s.Close())
		}
		if ctx.Err() == nil || !errors.Is(err, context.Canceled) {
			return err
		}
		if errors.Is(err, latchkey.ErrUnconfirmed) {
			printError(withHint(fmt.Errorf("interrupted: %w", latchkey.ErrUnconfirmed), "%s", getHint(cmd, err)))
		}
		return context.Cause(ctx)
	}
}

// joinCloseError adds what only Close can report: that a failed or canceled acquire
// may have been granted permits, which nothing will release.
func (s *session) joinCloseError(err, closeErr error) error {
	isUnavailable := errors.Is(err, latchkey.ErrUnavailable)
	if s.hasLeftQueue && !isUnavailable && errors.Is(closeErr, latchkey.ErrUnconfirmed) {
		return fmt.Errorf("the wait timed out, and its cancellation got no reply: %w", latchkey.ErrUnconfirmed)
	}
	abandoned := isUnavailable || errors.Is(err, context.Canceled)
	if abandoned && errors.Is(closeErr, latchkey.ErrUnconfirmed) && !errors.Is(err, latchkey.ErrUnconfirmed) {
		return fmt.Errorf("%w; %w", err, latchkey.ErrUnconfirmed)
	}
	return err
}

// withSignalCancel returns a context that ends, with an [exitCodeError] as its cause,
// on a termination signal. Once take has returned, signals no longer end it.
func withSignalCancel(parent context.Context) (ctx context.Context, take func() chan os.Signal) {
	ctx, cancel := context.WithCancelCause(parent)
	signals, taken := make(chan os.Signal, 16), make(chan struct{})
	supervisor.Notify(signals)
	go func() {
		select {
		case signal := <-signals:
			cancel(exitCodeError(supervisor.NewSignalExit(signal)))
		case taken <- struct{}{}:
		}
	}()
	return ctx, func() chan os.Signal {
		select {
		case <-taken:
		case <-ctx.Done():
		}
		return signals
	}
}

// newLogger prints the library's warnings only on a terminal, so that cron sends no mail.
func newLogger() *slog.Logger {
	if term.IsTerminal(int(os.Stderr.Fd())) {
		return slog.Default()
	}
	return slog.New(slog.DiscardHandler)
}

// withClientAndAmount is like withClient, for a command whose arguments are a name and a number.
func (a *app) withClientAndAmount(wait *waitFlags, act func(ctx context.Context, s *session, name string, n int64) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		n, err := parseAmount(args)
		if err != nil {
			return err
		}
		return a.withClient(wait, func(ctx context.Context, s *session, args []string) error { return act(ctx, s, args[0], n) })(cmd, args)
	}
}
