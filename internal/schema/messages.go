package schema

import "strings"

// A HolderMessageKind is what a script tells the holders of leases.
type HolderMessageKind string

// The kinds of message on the holders' channel.
const (
	CheckLeases     HolderMessageKind = "check"    // any lease may be lost, or need a restore
	SettingsChanged HolderMessageKind = "settings" // the total or the expiry has changed
	PermitsReleased HolderMessageKind = "released" // another client released the ids
	PermitsRevoked  HolderMessageKind = "revoked"  // the holders of the ids are to stop
)

// A HolderMessage is a message on [Name.HoldersChannel].
type HolderMessage struct {
	Kind HolderMessageKind
	IDs  IDs
}

// ParseHolderMessage decodes payload. An unknown kind is left for the caller to ignore.
func ParseHolderMessage(payload string) HolderMessage {
	kind, ids, _ := strings.Cut(payload, " ")
	return HolderMessage{HolderMessageKind(kind), IDs(ids)}
}

// A LatchMessageKind is what a message tells the waiters of a latch.
type LatchMessageKind string

// The kinds of message on a latch's channels. The first two are Redisson's.
const (
	LatchOpened   LatchMessageKind = "0"
	LatchChanged  LatchMessageKind = "1"
	LatchCounted  LatchMessageKind = "count"    // it has Generation and Count, and may have Added
	LatchVanished LatchMessageKind = "vanished" // it has Generation
)

// A LatchMessage is a message to the waiters of a latch.
type LatchMessage struct {
	Kind                     LatchMessageKind
	Generation, Count, Added int64
}

// ParseLatchMessage decodes payload. What it can't decode only prompts a poll.
func ParseLatchMessage(payload string) LatchMessage {
	kind, rest, _ := strings.Cut(payload, " ")
	message, s := LatchMessage{Kind: LatchMessageKind(kind)}, NewScanner(rest)
	switch message.Kind {
	case LatchCounted:
		if message.Generation, message.Count = s.ReadInt(), s.ReadInt(); s.HasMore() {
			message.Added = s.ReadInt()
		}
	case LatchVanished:
		message.Generation = s.ReadInt()
	}
	if s.Finish() != nil {
		return LatchMessage{Kind: LatchChanged}
	}
	return message
}
