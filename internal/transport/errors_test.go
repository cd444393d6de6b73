package transport

import (
	"crypto/tls"
	"io"
	"testing"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

// A replyError is an error reply, as go-redis returns it.
type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}

func TestErrorsOfEveryRedisVersionAreClassified(t *testing.T) {
	const (
		prefix62 = "ERR Error running script (call to f_e0e1f9fa): @user_script:1: "
		suffix7  = " script: e0e1f9fa, on @user_script:1."
		readOnly = "READONLY You can't write against a read only replica."
		oom      = "OOM command not allowed when used memory > 'maxmemory'."
	)
	for expected, messages := range map[errorClass][]replyError{
		rejected: {
			readOnly + suffix7, prefix62 + "@user_script: 1: -" + readOnly,
			"LOADING Redis is loading the dataset in memory", "NOREPLICAS Not enough good replicas to write.",
			"BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
			"CLUSTERDOWN The cluster is down", "TRYAGAIN Multiple keys request during rehashing of slot",
			"ERR max number of clients reached", "ERR Script attempted to access a non local key in a cluster node" + suffix7,
			prefix62 + "@user_script: 1: Lua script attempted to access a non local key in a cluster node",
		},
		redirected:  {"MOVED 3999 127.0.0.1:6381", "ASK 3999 127.0.0.1:6381"},
		noScript:    {"NOSCRIPT No matching script. Please use EVAL."},
		outOfMemory: {oom + suffix7, prefix62 + "@user_script: 1: -" + oom},
		loginFailed: {
			"WRONGPASS invalid username-password pair or user is disabled.", "NOAUTH Authentication required.",
			"ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
		},
		denied: {
			"NOPERM this user has no permissions to run the 'evalsha' command or its subcommand",
			prefix62 + "@user_script: 1: The user executing the script can't run this command or subcommand",
			"ERR The user executing the script can't run this command or subcommand" + suffix7,
			"ERR ACL failure in script: User worker has no permissions to run the 'zadd' command" + suffix7,
		},
		permanent: {
			"WRONGTYPE Operation against a key holding the wrong kind of value" + suffix7,
			prefix62 + "WRONGTYPE Operation against a key holding the wrong kind of value",
			"ERR user_script:1: attempt to perform arithmetic on a nil value" + suffix7,
			"ERR DB index is out of range", "CROSSSLOT Keys in request don't hash to the same slot",
		},
		ambiguous: {"ERR upstream failure"},
	} {
		for _, message := range messages {
			testutil.Assert(t).Equal("class of "+string(message), classifyError(message), expected)
		}
	}
}

func TestLocalErrorsAreAmbiguousUnlessKnown(t *testing.T) {
	for err, expected := range map[error]errorClass{
		io.EOF: ambiguous, errNoReply: ambiguous, errNoAck: ambiguous, errConnectionClosed: rejected,
		schema.ErrMalformed: permanent, &tls.CertificateVerificationError{Err: io.EOF}: loginFailed,
	} {
		testutil.Assert(t).Equal("class of "+err.Error(), classifyError(err), expected)
	}
}

func TestOnlyARefusalMarksACommandAsUnsupported(t *testing.T) {
	for err, expected := range map[error]bool{
		replyError("ERR unknown command 'wait', with args beginning with: '1' "):      true,
		replyError("NOPERM User worker has no permissions to run the 'wait' command"): true,
		replyError("OOM command not allowed when used memory > 'maxmemory'."):         false,
		replyError("ERR WAIT cannot be used with replica instances."):                 false,
		io.EOF: false,
	} {
		testutil.Assert(t).Equal("IsUnsupportedCommand of "+err.Error(), IsUnsupportedCommand(err), expected)
	}
}
