package main

import (
	"errors"
	"strings"
)

// A listFlag takes items separated by commas or newlines, and ignores spaces around them.
// It may be repeated.
type listFlag []string

func (l *listFlag) Type() string   { return "list" }
func (l *listFlag) String() string { return strings.Join(*l, ",") }

// Set refuses an empty item, as an unset variable would leave.
func (l *listFlag) Set(value string) error {
	for line := range strings.SplitSeq(strings.TrimSpace(value), "\n") {
		for item := range strings.SplitSeq(line, ",") {
			if item = strings.TrimSpace(item); item == "" {
				return errors.New("an item is empty; expected a list such as a,b,c or 'a, b, c'")
			}
			*l = append(*l, item)
		}
	}
	return nil
}
