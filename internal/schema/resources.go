package schema

import (
	"cmp"
	"strings"
)

// MaxResources is the most resources that a semaphore can have.
const MaxResources = 10_000

// A ResourceList is a semaphore's resources, in the form in which they are stored. It
// is immutable.
type ResourceList struct {
	Version int64 // zero for one that Redis has not stored
	Count   int64
	text    string
}

// NewResourceList returns the list of names.
func NewResourceList(names []string) *ResourceList {
	return &ResourceList{Count: int64(len(names)), text: joinNames(names)}
}

// GetVersion returns the version, or zero if l is nil.
func (l *ResourceList) GetVersion() int64 {
	if l == nil {
		return 0
	}
	return l.Version
}

func joinNames(names []string) string {
	escaped := make([]string, len(names))
	for i, name := range names {
		escaped[i] = cmp.Or(EscapeName(name), emptyName)
	}
	return strings.Join(escaped, " ")
}

// readNames reads a number, and that many names.
func (s *Scanner) readNames() (names []string) {
	for range s.ReadIntInRange(0, MaxResources) {
		names = append(names, s.readName())
	}
	return names
}

// ReadAssignments reads the resources of the leases that a batch granted, by token.
func (s *Scanner) ReadAssignments() map[int64][]string {
	rest, ok := strings.CutPrefix(s.rest, "r ")
	if !ok {
		return nil
	}
	s.rest = rest
	assignments := map[int64][]string{}
	for range s.ReadIntInRange(1, MaxResources) {
		token := s.ReadInt()
		assignments[token] = s.readNames()
	}
	return assignments
}

// SetResources replaces the resources, and so the total. Its result is one integer.
type SetResources struct{ List *ResourceList }

func (op SetResources) encode(args *Args, _ OperationInput) int {
	countIndex := args.addOperation("setResources")
	args.AddText(op.List.text)
	return countIndex
}

// SyncResources compares the sender's copy of the list with the stored one.
type SyncResources struct{ Version int64 }

func (op SyncResources) encode(args *Args, _ OperationInput) int {
	countIndex := Attributes{}.addOperation(args, "syncResources")
	args.AddInt(op.Version)
	return countIndex
}

// ReadResourceList reads the result of op. The list has only a version, unless that is
// later than op's.
func (s *Scanner) ReadResourceList(op SyncResources) *ResourceList {
	version := s.ReadInt()
	if version <= op.Version {
		return &ResourceList{Version: version}
	}
	list := NewResourceList(s.readNames())
	list.Version = version
	return list
}

// RestoreResources stores a list again if Redis has lost it. Its result is one integer.
type RestoreResources struct{ List *ResourceList }

func (op RestoreResources) encode(args *Args, _ OperationInput) int {
	countIndex := Attributes{}.addOperation(args, "restoreResources")
	args.AddInt(op.List.Version)
	args.AddText(op.List.text)
	return countIndex
}
