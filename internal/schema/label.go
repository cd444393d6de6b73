package schema

import (
	"strconv"
	"strings"
)

// A Label says who a client is. Format 1 stored only its text.
type Label struct {
	Text string
	Host string
	PID  int
}

// String returns the label as the scripts take and store it.
func (l Label) String() string { return l.Text + "\x00" + l.Host + "\x00" + strconv.Itoa(l.PID) }

// ParseLabel reverses [Label.String]. It reads from the end, since the text may contain NUL.
func ParseLabel(stored string) Label {
	rest, pidText, _ := strings.CutLast(stored, "\x00")
	text, host, hasHost := strings.CutLast(rest, "\x00")
	pid, err := strconv.Atoi(pidText)
	if !hasHost || err != nil {
		return Label{Text: stored}
	}
	return Label{text, host, pid}
}
