package schema

import (
	"fmt"
	"strings"

	"github.com/latchkey/latchkey/internal/errs"
)

// OldestFormat is the oldest format version whose clients can share a name with
// this build. A format that they must not touch raises it.
const OldestFormat = "1"

// Kind is a kind of object, as its state key stores it.
type Kind string

// The kinds of object.
const (
	Counter Kind = "counter"
	Lease   Kind = "lease"
	Latch   Kind = "latch"
)

// Identity is what a state key records about its object. It includes the name
// because Redisson gives "a" and "{a}" the same side keys.
type Identity struct {
	OldestFormat string
	Kind         Kind
	Name         Name
}

// NewIdentity returns the identity that this build stores.
func NewIdentity(kind Kind, name Name) Identity { return Identity{OldestFormat, kind, name} }

func (id Identity) String() string {
	return id.OldestFormat + " " + string(id.Kind) + " " + string(id.Name)
}

// ParseIdentity reverses Identity.String. Missing parts are left empty.
func ParseIdentity(text string) Identity {
	format, rest, _ := strings.Cut(text, " ")
	kind, name, _ := strings.Cut(rest, " ")
	return Identity{format, Kind(kind), Name(name)}
}

// NewMismatchError explains why a call on name can't use the object that is stored.
func NewMismatchError(name Name, stored Identity) error {
	switch {
	case stored.OldestFormat != OldestFormat:
		return fmt.Errorf("%w: it needs a client for format %q; upgrade latchkey", errs.ErrWrongKind, stored.OldestFormat)
	case stored.Name != name:
		return fmt.Errorf("%w: it would share its keys with %q", errs.ErrWrongKind, stored.Name)
	case stored.Kind == Latch:
		return fmt.Errorf("%w: it is a latch", errs.ErrWrongKind)
	}
	return fmt.Errorf("%w: it is a %s semaphore", errs.ErrWrongKind, stored.Kind)
}

// The errors for keys that hold other data.
var (
	ErrNotACount = fmt.Errorf("%w: the value of its key is not an integer with magnitude below 2^53", errs.ErrWrongKind)
	ErrWrongType = fmt.Errorf("%w: one of its keys holds another type of value", errs.ErrWrongKind)
)

// ParseRefusal returns the error for the reason that a script gave to refuse a batch.
func ParseRefusal(name Name, reason string) error {
	if stored, ok := strings.CutPrefix(reason, "object "); ok {
		return NewMismatchError(name, ParseIdentity(stored))
	}
	if reason == "type" {
		return ErrWrongType
	}
	return ErrNotACount
}
