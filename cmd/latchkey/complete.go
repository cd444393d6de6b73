package main

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// A completer lists what could follow args.
type completer func(ctx context.Context, client *latchkey.Client, args []string) []cobra.Completion

// completeFromServer has a short timeout and prints no error, since it runs at a prompt.
func (a *app) completeFromServer(complete completer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		client, err := a.getClientConfig().openClient(ctx, slog.New(slog.DiscardHandler))
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		return slices.DeleteFunc(complete(ctx, client, args), func(c cobra.Completion) bool {
			word, _, _ := strings.Cut(c, "\t")
			return !strings.HasPrefix(word, prefix) || slices.Contains(args, word)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// listNames completes the names of objects of the given kinds, or of all.
func listNames(kinds ...latchkey.Kind) completer {
	return func(ctx context.Context, client *latchkey.Client, _ []string) (completions []cobra.Completion) {
		statuses, _ := client.InspectAll(ctx, latchkey.WithSummary())
		for _, s := range statuses {
			if (len(kinds) == 0 || slices.Contains(kinds, s.Kind)) && display.Escape(s.Name) == s.Name {
				completions = append(completions, cobra.CompletionWithDesc(s.Name, string(s.Kind)))
			}
		}
		return completions
	}
}

// completeName completes a first argument that names an object.
func (a *app) completeName(kinds ...latchkey.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.completeFromServer(listNames(kinds...))(cmd, args, prefix)
	}
}

// listNamesOrIDs completes a lease semaphore's name, and then its holders' permit ids.
func listNamesOrIDs(ctx context.Context, client *latchkey.Client, args []string) (completions []cobra.Completion) {
	if len(args) == 0 {
		return listNames(latchkey.KindLeaseSemaphore)(ctx, client, args)
	}
	status, _ := client.Status(ctx, args[0])
	for _, holder := range status.Holders {
		for _, id := range holder.IDs {
			completions = append(completions, cobra.CompletionWithDesc(id, display.Escape(holder.Label)))
		}
	}
	return completions
}
