package testutil

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// A frame is one whole RESP2 or RESP3 value: a command, a reply or a push.
type frame struct {
	raw   []byte
	bulks []span // its bulk strings, at any depth
}

type span struct{ start, end int }

func readFrame(r *bufio.Reader) (frame, error) {
	var f frame
	for remaining := 1; remaining > 0; remaining-- {
		children, err := f.readValue(r)
		if err != nil {
			return frame{}, err
		}
		remaining += children
	}
	return f, nil
}

// readValue appends a scalar, or the header of an aggregate, and returns how
// many more values belong to it.
func (f *frame) readValue(r *bufio.Reader) (children int, err error) {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return 0, err
	}
	f.raw = append(f.raw, line...)
	kind := line[0]
	if strings.IndexByte("$=!*~>%|", kind) < 0 {
		return 0, nil
	}
	n, err := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
	if err != nil {
		return 0, fmt.Errorf("bad RESP header %q", line)
	}
	switch {
	case n < 0: // RESP2's null
		return 0, nil
	case kind == '*', kind == '~', kind == '>':
		return n, nil
	case kind == '%':
		return 2 * n, nil
	case kind == '|': // attributes, then the value that they describe
		return 2*n + 1, nil
	default:
		return 0, f.readBulk(r, n)
	}
}

func (f *frame) readBulk(r io.Reader, n int) error {
	start, size := len(f.raw), n+len("\r\n")
	f.raw = slices.Grow(f.raw, size)[:start+size]
	f.bulks = append(f.bulks, span{start, start + n})
	_, err := io.ReadFull(r, f.raw[start:])
	return err
}

// name returns a command's name, or the kind of a pub/sub event, in lower case.
func (f frame) name() string {
	if len(f.bulks) == 0 {
		return ""
	}
	return strings.ToLower(string(f.raw[f.bulks[0].start:f.bulks[0].end]))
}

// args returns a command's name and arguments.
func (f frame) args() []string {
	text := string(f.raw)
	args := make([]string, len(f.bulks))
	for i, b := range f.bulks {
		args[i] = text[b.start:b.end]
	}
	return args
}

func (f frame) isPush() bool     { return f.raw[0] == '>' }
func (f frame) isNoScript() bool { return bytes.HasPrefix(f.raw, []byte("-NOSCRIPT")) }

func isScript(name string) bool {
	return name == "evalsha" || name == "eval" || name == "evalsha_ro" || name == "eval_ro"
}

func isSubscribe(name string) bool {
	return name == "subscribe" || name == "ssubscribe" || name == "psubscribe"
}

func isMessage(name string) bool {
	return name == "message" || name == "smessage" || name == "pmessage"
}
