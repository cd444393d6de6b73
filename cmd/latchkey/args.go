package main

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

// parseAmount returns the number that follows the name in args, or 1 if none does.
func parseAmount(args []string) (int64, error) {
	if len(args) < 2 {
		return 1, nil
	}
	n, err := strconv.ParseInt(strings.TrimSpace(args[1]), 10, 64)
	if err != nil {
		return 0, newUsageError("%q is not a whole number in range", args[1])
	}
	return n, nil
}

// parsePermitIDs returns the ids that follow the name, however the shell has split them.
func parsePermitIDs(args []string) ([]string, error) {
	ids := strings.FieldsFunc(strings.Join(args[1:], " "), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(ids) == 0 {
		return nil, newUsageError("the permit ID is empty")
	}
	return ids, nil
}

// validateArgs checks the arguments against the words of the command's Use, which are
// like NAME, [N] and ID..., up to the first flag.
func validateArgs(cmd *cobra.Command, args []string) error {
	words := strings.Fields(cmd.Use)[1:]
	if flag := slices.IndexFunc(words, func(word string) bool { return strings.Contains(word, "--") }); flag >= 0 {
		words = words[:flag]
	}
	switch {
	case len(args) < len(words) && !strings.HasPrefix(words[len(args)], "["):
		return newUsageError("%s is missing", strings.TrimSuffix(words[len(args)], "..."))
	case len(args) > len(words) && !strings.Contains(strings.Join(words, ""), "..."):
		return newUsageError("unexpected argument %q", args[len(words)])
	}
	return nil
}

// escapeNegativeNumber moves an argument such as -3 behind a "--", where it isn't
// parsed as a flag.
func escapeNegativeNumber(args []string) []string {
	if slices.Contains(args, "--") || len(args) > 0 && args[0] == cobra.ShellCompRequestCmd {
		return args
	}
	for i := 1; i < len(args); i++ {
		isFlagValue := strings.HasPrefix(args[i-1], "--") && !strings.Contains(args[i-1], "=")
		if n, err := strconv.ParseInt(args[i], 10, 64); err == nil && n < 0 && !isFlagValue {
			return slices.Concat(args[:i], args[i+1:], []string{"--", args[i]})
		}
	}
	return args
}
