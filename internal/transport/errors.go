package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

var (
	errNoReply          = errors.New("no reply")
	errConnectionClosed = errors.New("the server closed the connection")
	errBorrowedClosed   = fmt.Errorf("%w: %w", errs.ErrClosed, redis.ErrClosed)
	errRecovering       = errors.New("the recovery window is open, so that holders can restore their leases")
	errNotClusterClient = errors.New("use a redis+cluster:// URL or a ClusterClient")
	errDedupExpired     = fmt.Errorf("%w: no reply for %v", errs.ErrUnconfirmed, DedupWindow)
)

// An EvictionPolicyError is the refusal of a server whose maxmemory-policy is allkeys-*.
type EvictionPolicyError struct{ Policy string }

func (e EvictionPolicyError) Error() string {
	return fmt.Sprintf("%v: maxmemory-policy %s can evict a semaphore or latch that is in use; "+
		"set it to noeviction, or accept the risk with WithEvictionAllowed or allow_eviction=true in the URL", errs.ErrUnavailable, e.Policy)
}

func (EvictionPolicyError) Unwrap() error { return errs.ErrUnavailable }

// An errorClass says what to do about an error.
type errorClass int

const (
	ambiguous   errorClass = iota // the batch may have taken effect; send it again
	rejected                      // it didn't, and may next time
	redirected                    // it didn't, because another node has the slot
	noScript                      // send the script's source
	outOfMemory                   // send it again to do what needs no memory
	loginFailed                   // permanent, unless a login has succeeded before
	denied                        // permanent, unless the stream has succeeded before
	permanent
)

var classByCode = map[string]errorClass{
	"NOSCRIPT": noScript, "OOM": outOfMemory, "MOVED": redirected, "ASK": redirected,
	"LOADING": rejected, "READONLY": rejected, "MASTERDOWN": rejected, "CLUSTERDOWN": rejected,
	"TRYAGAIN": rejected, "NOREPLICAS": rejected, "BUSY": rejected, "MISCONF": rejected,
	"WRONGPASS": loginFailed, "NOAUTH": loginFailed, "NOPERM": denied,
	"DENIED": permanent, "WRONGTYPE": permanent, "CROSSSLOT": permanent,
}

// Redis gives these the generic code ERR, so the start of the message identifies them.
var classByMessage = []struct {
	prefix string
	class  errorClass
}{
	{"max number of clients", rejected},
	{"Script attempted to execute a write command while the cluster is down", rejected},
	{"Script attempted to execute a command while the cluster is down", rejected},
	{"Script attempted to access a non local key", rejected},
	{"Lua script attempted to execute a write command while the cluster is down", rejected},
	{"Lua script attempted to execute a command while the cluster is down", rejected},
	{"Lua script attempted to access a non local key", rejected},
	{"AUTH ", loginFailed},
	{"invalid password", loginFailed},
	{"The user executing the script", denied},
	{"ACL failure in script", denied},
	{"DB index", permanent},
	{"SELECT", permanent},
	{"This instance has cluster support disabled", permanent},
	{"unknown command", permanent},
	{"Unknown Redis command", permanent},
}

// scriptErrorPrefix is what servers put before an error that a script raised. Redis
// 6.2 keeps the error's own code after it.
var scriptErrorPrefix = regexp.MustCompile(`^(Error (running|compiling) script \(.*?\): )?((@?user_script|<string>)?: ?\d+: )*-?`)

var errorCode = regexp.MustCompile(`^[A-Z]+\b`)

type serverError struct {
	code, message string
	isFromScript  bool
}

func parseServerError(err error) (serverError, bool) {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return serverError{}, false
	}
	message := strings.TrimPrefix(reply.Error(), "ERR ")
	prefix := scriptErrorPrefix.FindString(message)
	message = strings.TrimPrefix(message[len(prefix):], "ERR ")
	return serverError{errorCode.FindString(message), message, prefix != ""}, true
}

func isServerError(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func classifyError(err error) errorClass {
	reply, ok := parseServerError(err)
	if !ok {
		return classifyLocalError(err)
	}
	if class, ok := classByCode[reply.code]; ok {
		return class
	}
	for _, known := range classByMessage {
		if strings.HasPrefix(reply.message, known.prefix) {
			return known.class
		}
	}
	if reply.isFromScript {
		return permanent
	}
	return ambiguous // a proxy may have forwarded the batch before it failed
}

func classifyLocalError(err error) errorClass {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	opError, isOpError := errors.AsType[*net.OpError](err)
	switch {
	case isUntrusted, isNotTLS, isOpError && opError.Op == "remote error": // a TLS alert
		return loginFailed
	case errors.Is(err, schema.ErrMalformed), errors.Is(err, errs.ErrClosed), errors.Is(err, errs.ErrWrongKind):
		return permanent
	case errors.Is(err, errConnectionClosed), errors.Is(err, errRecovering):
		return rejected
	}
	return ambiguous
}

// IsOutage reports whether err, which a call returned, can end without a change of
// configuration. A rejected login or certificate is also ErrUnavailable, but is no outage.
func IsOutage(err error) bool {
	_, isPolicyRefused := errors.AsType[EvictionPolicyError](err)
	if isPolicyRefused || !errors.Is(err, errs.ErrUnavailable) && !errors.Is(err, errs.ErrUnconfirmed) {
		return false
	}
	class := classifyError(err)
	return class == ambiguous || class == rejected || class == redirected && !errors.Is(err, errNotClusterClient)
}

// needsNewConnection reports whether another connection may not get the same error:
// it may reach a new primary, or log in with new credentials.
func needsNewConnection(err error) bool {
	class := classifyError(err)
	return class == loginFailed || class == rejected && !redis.IsTryAgainError(err)
}

// Proxies and managed services refuse a command with the code ERR, in their own words.
var unsupportedPhrases = []string{"unknown", "unsupported", "not supported", "not allowed", "disabled", "restricted"}

// IsUnsupportedCommand reports whether err, the reply to an optional command, means
// that the server will not run that command.
func IsUnsupportedCommand(err error) bool {
	reply, ok := parseServerError(err)
	if class, hasCode := classByCode[reply.code]; !ok || hasCode {
		return class == denied
	}
	message := strings.ToLower(reply.message)
	return slices.ContainsFunc(unsupportedPhrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// isWrongType reports whether err says that a key holds another type of value.
func isWrongType(err error) bool {
	reply, _ := parseServerError(err)
	return reply.code == "WRONGTYPE"
}

func wrapError(err error, isCluster bool) error {
	switch {
	case err == nil, errors.Is(err, errs.ErrClosed), errors.Is(err, errs.ErrWrongKind):
		return err
	case isWrongType(err):
		return schema.ErrWrongType
	case errors.Is(err, redis.Nil):
		return fmt.Errorf("%w: the Sentinels know no primary of that name", errs.ErrUnavailable)
	case classifyError(err) != redirected:
		return fmt.Errorf("%w: %w", errs.ErrUnavailable, err)
	case isCluster:
		return fmt.Errorf("%w: the name's slot is moving to another node (%w)", errs.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: the name is on another node of a cluster (%w); %w", errs.ErrUnavailable, err, errNotClusterClient)
}
