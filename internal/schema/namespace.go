package schema

import "strings"

// A Namespace is the prefix of a client's names in Redis. It is plain text, and may be empty.
type Namespace string

// Qualify returns the name in Redis of what the caller calls name.
func (ns Namespace) Qualify(name string) Name { return Name(string(ns) + name) }

// Unqualify returns the caller's name for n. It undoes Qualify.
func (ns Namespace) Unqualify(n Name) string { return strings.TrimPrefix(string(n), string(ns)) }

// Contains reports whether n is the prefix followed by a name, which can't be empty.
func (ns Namespace) Contains(n Name) bool {
	return len(n) > len(ns) && strings.HasPrefix(string(n), string(ns))
}
