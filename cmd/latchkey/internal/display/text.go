// Package display formats text for a terminal, or as plain text for other outputs.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/clipperhouse/displaywidth"
)

var cells = displaywidth.Options{ControlSequences: true}

// Width returns how many columns text takes.
func Width(text string) int { return cells.String(text) }

// Truncate shortens text to at most width columns, ending it with an ellipsis.
func Truncate(text string, width int) string { return cells.TruncateString(text, width, "…") }

// Escape makes text safe to print: what could move the cursor or reorder the line
// is written as in a Go string.
func Escape(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			safe.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

// FormatDuration formats d with at most two units.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Truncate(100*time.Millisecond).Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
}

// FormatCount returns n and the noun, in the plural unless n is 1.
func FormatCount(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// FormatBar shows part out of whole in width columns. It is empty only for none, and
// full only for all.
func FormatBar(part, whole int64, width int) string {
	var filled int
	switch {
	case part <= 0:
	case part >= whole:
		filled = width
	default:
		filled = min(max(int(float64(part)/float64(whole)*float64(width)+0.5), 1), width-1)
	}
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}
