package schema

import "time"

// Args is the arguments of a script, as go-redis takes them.
type Args []any

// AddText appends a string.
func (a *Args) AddText(text string) { *a = append(*a, text) }

// AddInt appends an integer.
func (a *Args) AddInt(n int64) { *a = append(*a, n) }

// AddMillis appends a duration in whole milliseconds.
func (a *Args) AddMillis(d time.Duration) { a.AddInt(d.Milliseconds()) }

// AddBool appends 1 or 0.
func (a *Args) AddBool(b bool) { *a = append(*a, b) }

// NewArgs converts texts once, for arguments that many batches repeat.
func NewArgs(texts ...string) Args {
	args := make(Args, len(texts))
	for i, text := range texts {
		args[i] = text
	}
	return args
}

// addOperation appends an operation's name, and returns the index of its argument
// count, for endOperation.
func (a *Args) addOperation(name any) (countIndex int) {
	*a = append(*a, name, 0)
	return len(*a) - 1
}

func (a *Args) endOperation(countIndex int) { (*a)[countIndex] = len(*a) - countIndex - 1 }

// A Target is the keys and the first arguments of every batch on one object.
type Target struct {
	Keys, Args Args
}

// newTarget returns the keys and arguments of dedup.lua and object.lua, and extraKeys.
func newTarget(id Identity, db int, stream StreamID, redissonChannel string, extraKeys ...string) Target {
	n := id.Name
	keys := []string{n.CountKey(), n.HeaderKey(), n.DedupKey(stream), n.LeasesKey(), n.StateKey(), n.BroadcastChannel(db)}
	return Target{NewArgs(append(keys, extraKeys...)...), NewArgs(id.String(), redissonChannel, string(stream))}
}
