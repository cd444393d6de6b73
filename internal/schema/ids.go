package schema

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/latchkey/latchkey/internal/errs"
)

// The parts of a permit id made by latchkey, in bytes. Redisson's ids are random.
const (
	IDSize    = 16
	ownerSize = 7  // ownerMark, then the client
	leaseSize = 14 // the owner and the token, which the ids of one lease share

	ownerMark = 'l'
)

// An Owner starts the permit ids of one client.
type Owner string

// NewOwner returns a random owner.
func NewOwner() Owner {
	owner := [ownerSize]byte{ownerMark}
	_, _ = rand.Read(owner[1:]) // never fails
	return Owner(owner[:])
}

// ClientID returns the id by which keys and channels name the owner.
func (o Owner) ClientID() ClientID { return ClientID(hex.EncodeToString([]byte(o[1:]))) }

// BuildIDs returns the ids that formats.lua describes for a lease.
func (o Owner) BuildIDs(token, permits int64) IDs {
	var id [IDSize]byte
	binary.BigEndian.PutUint64(id[ownerSize-1:], uint64(token))
	copy(id[:], o)

	var ids strings.Builder
	ids.Grow(int(permits) * IDSize)
	for index := range permits {
		binary.BigEndian.PutUint16(id[leaseSize:], uint16(index))
		ids.Write(id[:])
	}
	return IDs(ids.String())
}

// IDs is permit ids as Redis stores them, concatenated in ascending order.
type IDs string

// ParseIDs reads hexadecimal ids in either case, ignoring surrounding space and duplicates.
func ParseIDs(texts []string) (IDs, error) {
	ids := make([]string, len(texts))
	for i, text := range texts {
		id, err := hex.DecodeString(strings.TrimSpace(text))
		if err != nil || len(id) != IDSize {
			return "", fmt.Errorf("%w: permit id %.64q is not 32 hex digits", errs.ErrInvalidArgument, text)
		}
		ids[i] = string(id)
	}
	slices.Sort(ids)
	return IDs(strings.Join(slices.Compact(ids), "")), nil
}

// Len returns the number of ids.
func (ids IDs) Len() int64 { return int64(len(ids) / IDSize) }

// At returns the id at index.
func (ids IDs) At(index int64) IDs { return ids[index*IDSize:][:IDSize] }

// All yields each id.
func (ids IDs) All() iter.Seq[IDs] {
	return func(yield func(IDs) bool) {
		for i := range ids.Len() {
			if !yield(ids.At(i)) {
				return
			}
		}
	}
}

// Strings returns the ids in hexadecimal, as Redisson shows them.
func (ids IDs) Strings() []string {
	texts := make([]string, 0, ids.Len())
	for id := range ids.All() {
		texts = append(texts, hex.EncodeToString([]byte(id)))
	}
	return texts
}

// LeaseID returns the bytes that the first id shares with the others of its lease.
func (ids IDs) LeaseID() string { return string(ids[:leaseSize]) }

// ParseOrigin returns the owner and the token of the first id, or false if latchkey
// didn't make it. A token is also a time in µs.
func (ids IDs) ParseOrigin(nowMicros int64) (owner Owner, token int64, ok bool) {
	const yearMicros = 365 * 24 * 3600 * 1e6
	token = int64(binary.BigEndian.Uint64([]byte(ids[ownerSize-1:leaseSize])) << 8 >> 8)
	// One random id in 256 has the mark, and one in 200 of those has such a token.
	if ids[0] != ownerMark || token > nowMicros+yearMicros || token < nowMicros-10*yearMicros {
		return "", 0, false
	}
	return Owner(ids[:ownerSize]), token, true
}
