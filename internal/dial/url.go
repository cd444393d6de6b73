package dial

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A splitURL is the text after "://", split as in RFC 3986. url.Parse can't do this
// alone: it rejects most lists of hosts, and unescaped passwords.
type splitURL struct {
	user          *url.Userinfo
	isUserOneWord bool // the user information has no ":"
	hosts         string
	path, query   string // still escaped
	hasFragment   bool
}

// splitStandard ends the authority at the first "/", "?" or "#", and the user
// information at the authority's last "@".
func splitStandard(text string) (u splitURL) {
	text, _, u.hasFragment = strings.Cut(text, "#")
	u.hosts, u.query, _ = strings.Cut(text, "?")
	if slash := strings.Index(u.hosts, "/"); slash >= 0 {
		u.hosts, u.path = u.hosts[:slash], u.hosts[slash:]
	}
	if userinfo, hosts, found := strings.CutLast(u.hosts, "@"); found {
		u.user, u.isUserOneWord, u.hosts = parseUserinfo(userinfo), !strings.Contains(userinfo, ":"), hosts
	}
	return u
}

// hasAtAfterAuthority reports whether what follows the standard authority could be
// the rest of an unescaped password.
func hasAtAfterAuthority(text string) bool {
	end := strings.IndexAny(text, "/?#")
	return end >= 0 && strings.Contains(text[end:], "@")
}

// escapePassword percent-encodes a password that contains "/", "?" or "#", if text
// has no other interpretation. That requires a standard authority that is invalid,
// and is not credentials or a query around a mistyped host. Otherwise it returns text.
func escapePassword(text string) string {
	if !hasAtAfterAuthority(text) {
		return text
	}
	userinfo, rest, _ := strings.CutLast(text, "@")
	_, query, _ := strings.Cut(userinfo, "?")
	if standard := splitStandard(text); standard.user != nil || isStandardHostList(standard.hosts) || containsKnownOption(query) {
		return text
	}
	return parseUserinfo(userinfo).String() + "@" + rest
}

func isStandardHostList(hosts string) bool {
	isInvalid := func(host string) bool {
		_, err := url.Parse("//" + strings.TrimSpace(host))
		return err != nil
	}
	return !isInvalid(hosts) || !slices.ContainsFunc(strings.Split(hosts, ","), isInvalid)
}

func parseUserinfo(userinfo string) *url.Userinfo {
	username, password, found := strings.Cut(userinfo, ":")
	if !found { // as in redis-cli
		username, password = "", username
	}
	return url.UserPassword(unescapeIfValid(username), unescapeIfValid(password))
}

// unescapeIfValid treats text with an invalid escape, such as "100%", as unescaped.
func unescapeIfValid(text string) string {
	if unescaped, err := url.PathUnescape(text); err == nil {
		return unescaped
	}
	return text
}

// url.Parse allows these in a host name, but no resolver does. Accepting them would
// put text such as "password=x" in Target.Address.
const invalidHostCharacters = `!"$&'()*+:;<=>`

// parseAddresses returns host:port for each of the comma-separated hosts.
func parseAddresses(hosts, defaultPort string) (addresses []string, err error) {
	for host := range strings.SplitSeq(hosts, ",") {
		host = strings.TrimSpace(host)
		parsed, err := url.Parse("//" + host)
		if err != nil || parsed.Host != host || !strings.HasPrefix(host, "[") && strings.ContainsAny(parsed.Hostname(), invalidHostCharacters) {
			return nil, errors.New("it has a malformed host or port")
		}
		port := cmp.Or(parsed.Port(), defaultPort)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, errors.New("its port must be at most 65535")
		}
		addresses = append(addresses, net.JoinHostPort(cmp.Or(parsed.Hostname(), "localhost"), port))
	}
	return addresses, nil
}
