package display

import (
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/term"
)

// A Style is a terminal's code for a color or a weight.
type Style string

// The styles in use.
const (
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// A Screen is an output stream, which may be a terminal. It never queries
// the terminal, which would take time and could consume typed input.
type Screen struct {
	// Interactive is whether it is a terminal that can redraw.
	Interactive bool

	file           *os.File
	color          bool
	drawnLineCount int // lines in the last Draw
}

// NewScreen honors NO_COLOR and TERM=dumb.
func NewScreen(file *os.File) *Screen {
	live := term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(file)
	return &Screen{Interactive: live, file: file, color: live && os.Getenv("NO_COLOR") == ""}
}

// Size returns the columns and rows. Only a terminal has a limit.
func (s *Screen) Size() (width, height int) {
	width, height, err := term.GetSize(int(s.file.Fd()))
	switch {
	case err != nil:
		return math.MaxInt32, math.MaxInt32
	case width == 0 || height == 0: // as on a serial line
		return 80, 24
	}
	return width, height
}

// ApplyStyle returns text in a style, if the screen has color.
func (s *Screen) ApplyStyle(style Style, text string) string {
	if !s.color || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Print writes lines that Draw does not replace.
func (s *Screen) Print(lines ...string) error {
	_, err := s.file.WriteString(strings.Join(lines, "\n") + "\n")
	return err
}

// Draw replaces what it last drew with lines, truncated to fit. Without any, it erases.
// The screen must be Interactive.
func (s *Screen) Draw(lines ...string) {
	width, height := s.Size()
	if len(lines) > height {
		lines = append(lines[:height-1:height-1], s.ApplyStyle(Faint, fmt.Sprintf("… and %d more lines", len(lines)-height+1)))
	}
	var frame strings.Builder
	if s.drawnLineCount > 1 {
		fmt.Fprintf(&frame, "\x1b[%dA", s.drawnLineCount-1)
	}
	frame.WriteString("\r")
	for i, line := range lines {
		if i > 0 {
			frame.WriteString("\n")
		}
		frame.WriteString("\x1b[K" + Truncate(line, width))
	}
	if len(lines) < s.drawnLineCount {
		frame.WriteString("\x1b[J")
	}
	if len(lines) > 0 || s.drawnLineCount > 0 {
		_, _ = s.file.WriteString(frame.String()) // a lost frame is not an error
	}
	s.drawnLineCount = len(lines)
}

// Clear clears the terminal, so that the next Draw starts at the top.
func (s *Screen) Clear() {
	_, _ = s.file.WriteString("\x1b[H\x1b[J")
	s.drawnLineCount = 0
}

// EnterAlternateScreen switches to the alternate screen buffer until restore is called.
func (s *Screen) EnterAlternateScreen() (restore func()) {
	_, _ = s.file.WriteString("\x1b[?1049h")
	return func() { _, _ = s.file.WriteString("\x1b[?1049l") }
}
