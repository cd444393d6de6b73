//go:build unix

package faults

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"net"
	"regexp"
	"testing"

	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/testutil"
)

// A defect is a safeguard that is disabled to test the checks.
type defect string

const (
	noDeduplication  defect = "no deduplication"
	noReplicaAck     defect = "no WAIT"
	noRestore        defect = "no restore"
	noRecoveryWindow defect = "no recovery window"
)

// rewritesByDefect has the defects that are injected on the wire.
var rewritesByDefect = map[defect]func(scriptCall){
	noDeduplication:  randomizeDedupKeys,
	noRestore:        removeRestore,
	noRecoveryWindow: removeRecoveryWindow,
}

// dedupKeyPattern matches a deduplication key, and captures its client id.
var dedupKeyPattern = regexp.MustCompile(`:latchkey:([0-9a-f]{12}):(?:counter|lease|latch|renew)$`)

// randomizeDedupKeys makes Redis apply a retry as a new call.
func randomizeDedupKeys(call scriptCall) {
	for _, key := range call.keys {
		if match := dedupKeyPattern.FindSubmatch(key); match != nil {
			id := make([]byte, len(match[1])/2)
			rand.Read(id)
			hex.Encode(match[1], id)
		}
	}
}

func rewriteScript(pattern, replacement string) *scripts.Script {
	return scripts.New(regexp.MustCompile(pattern).ReplaceAllString(scripts.Semaphore().Source, replacement))
}

var (
	scriptWithoutRestore = rewriteScript(`if not \(s.isRestorable and s.count\) then`, "if true then")
	scriptWithoutWindow  = rewriteScript(`RECOVERY_WINDOW_MS = \d+`, "RECOVERY_WINDOW_MS = 0")
)

// replaceScript reports whether call was of the semaphore's full script.
func replaceScript(call scriptCall, script *scripts.Script) bool {
	switch string(*call.script) {
	case scripts.Semaphore().Digest:
		*call.script = []byte(script.Digest)
	case scripts.Semaphore().Source:
		*call.script = []byte(script.Source)
	default:
		return false
	}
	return true
}

// removeRestore keeps Redis from reinserting a lease that it has lost.
func removeRestore(call scriptCall) { replaceScript(call, scriptWithoutRestore) }

// removeRecoveryWindow zeroes the window that the client passes after a start or a
// promotion, and the one that the script opens when it detects data loss.
func removeRecoveryWindow(call scriptCall) {
	const windowArgIndex = 3 // see common/context.lua
	if replaceScript(call, scriptWithoutWindow) {
		call.args[windowArgIndex] = []byte("0")
	}
}

func TestRewrittenScriptsDifferFromOriginal(t *testing.T) {
	for _, script := range []*scripts.Script{scriptWithoutRestore, scriptWithoutWindow} {
		testutil.Assert(t).Equal("the pattern matched", script.Digest != scripts.Semaphore().Digest, true)
	}
}

type recordingConn struct {
	net.Conn
	written []byte
}

func (c *recordingConn) Write(data []byte) (int, error) {
	c.written = append(c.written, data...)
	return len(data), nil
}

func TestRandomizeDedupKeysChangesNothingElse(t *testing.T) {
	const clientID = "0123456789ab"
	const dedupKey = "{a}:latchkey:" + clientID + ":lease"
	var input []byte
	for _, command := range [][]string{
		{"get", dedupKey},
		{"evalsha", "sha", "3", "a", dedupKey, "{a}:latchkey:wake:" + clientID + ":lease", dedupKey},
	} {
		input = appendCommand(input, command)
	}
	idStart := bytes.Index(input, []byte("evalsha"))
	idStart += bytes.Index(input[idStart:], []byte(clientID))
	idEnd := idStart + len(clientID)

	assert := testutil.Assert(t)
	seenIDs := map[string]bool{clientID: true}
	for split := range input {
		recorder := new(recordingConn)
		conn := &rewritingConn{Conn: recorder, rewrite: randomizeDedupKeys}
		assert.Result(conn.Write(input[:split])).Equal(split)
		assert.Result(conn.Write(input[split:])).Equal(len(input) - split)

		assert.Equal("bytes before the id", string(recorder.written[:idStart]), string(input[:idStart]))
		assert.Equal("bytes after the id", string(recorder.written[idEnd:]), string(input[idEnd:]))
		id := string(recorder.written[idStart:idEnd])
		assert.Equal("id "+id+" is repeated", seenIDs[id], false)
		seenIDs[id] = true
	}
}
