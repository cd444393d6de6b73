package schema

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// MaxParticipantsPerChunk bounds the time that a list of participants blocks Redis.
const MaxParticipantsPerChunk = 500

// The members of [Name.ParticipantsKey] start with one of these.
const (
	PendingPrefix = "0"
	DonePrefix    = "1"
)

// A ParticipantList is the ids that a latch is set for. Calls carry only its digest, and
// the script asks for the chunks that it lacks. A nil list is empty.
type ParticipantList struct {
	ids    []string
	digest string
}

// NewParticipantList takes distinct ids in sorted order, so that all clients agree on
// the chunks.
func NewParticipantList(ids []string) *ParticipantList {
	if len(ids) == 0 {
		return nil
	}
	hash := sha256.New()
	for _, id := range ids {
		hash.Write(fmt.Appendf(nil, "%d:%s", len(id), id))
	}
	return &ParticipantList{ids, hex.EncodeToString(hash.Sum(nil)[:16])}
}

// Len returns the number of ids.
func (l *ParticipantList) Len() int64 {
	if l == nil {
		return 0
	}
	return int64(len(l.ids))
}

func (l *ParticipantList) getDigest() string {
	if l == nil {
		return ""
	}
	return l.digest
}

func (l *ParticipantList) getChunk(offset int64) []string {
	if offset >= l.Len() {
		return nil
	}
	return l.ids[offset:min(offset+MaxParticipantsPerChunk, l.Len())]
}
