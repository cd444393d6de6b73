package dial

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/errs"
)

// parseWithoutFiles skips a generated URL that would make Parse read a file.
func parseWithoutFiles(t *testing.T, text string) (Target, error) {
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("?&=", r) }) {
		if option, _ := url.QueryUnescape(word); option == "ca_file" {
			t.Skip()
		}
	}
	return Parse(text)
}

func FuzzParseReturnsOneTargetOrError(f *testing.F) {
	for _, texts := range []map[string]string{validURLs, invalidURLs} {
		for text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, err := parseWithoutFiles(t, text)
		optionCount := 0
		for _, isSet := range []bool{target.Single != nil, target.Sentinel != nil, target.Cluster != nil} {
			if isSet {
				optionCount++
			}
		}
		if err == nil && (optionCount != 1 || target.Address == "") || err != nil && (optionCount != 0 || !errors.Is(err, errs.ErrInvalidArgument)) {
			t.Errorf("Parse(%q) = %+v, %v", text, target, err)
		}
	})
}

var schemes = []string{"", "redis://", "rediss://", "redis+cluster://", "redis+sentinel://", "unix://", "http://"}

func FuzzUserinfoPasswordIsNotExposed(f *testing.F) {
	for i := range schemes {
		f.Add(uint8(i), "p@ss/", "?#%", "db:6379/0?protocol=2")
		f.Add(uint8(i), "://", "://", "db:port")
		f.Add(uint8(i), "?", "&x=", "/run/redis.sock")
	}
	f.Fuzz(func(t *testing.T, scheme uint8, before, after, rest string) {
		if strings.Contains(before+after+rest, secret) {
			t.Skip()
		}
		text := schemes[int(scheme)%len(schemes)] + "app:" + before + secret + after + "@" + rest
		target, err := parseWithoutFiles(t, text)
		if strings.Contains(fmt.Sprint(err), secret) {
			t.Errorf("Parse(%q): error contains the password: %v", text, err)
		}
		// An unescaped delimiter can make the text a valid URL with the secret as its address.
		isDelimited := strings.ContainsAny(before+after, "/?#")
		if strings.Contains(target.Address, secret) && (!isDelimited || !hasStandardAddress(text, target)) {
			t.Errorf("Parse(%q): Address = %q", text, target.Address)
		}
	})
}

func FuzzQueryPasswordIsNotInErrors(f *testing.F) {
	for i := range schemes {
		f.Add(uint8(i), "db/0", "x&", "")
		f.Add(uint8(i), "db/main", "x&dial_timeout=", "@host")
		f.Add(uint8(i), "db:port", "#", "&addr=%")
	}
	f.Fuzz(func(t *testing.T, scheme uint8, address, before, after string) {
		if strings.Contains(address, secret) {
			t.Skip()
		}
		for _, option := range []string{"password", "sentinel_password"} {
			text := schemes[int(scheme)%len(schemes)] + address + "?" + option + "=" + before + secret + after
			if _, err := parseWithoutFiles(t, text); strings.Contains(fmt.Sprint(err), secret) {
				t.Errorf("Parse(%q): error contains the password: %v", text, err)
			}
		}
	})
}

// parseStandard is url.Parse, with the scheme that Parse assumes if there is none.
func parseStandard(text string) (*url.URL, error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	return url.Parse(text)
}

// hasStandardAddress reports whether target has the socket path or the hosts of the
// standard authority. It is an oracle that shares no code with Parse.
func hasStandardAddress(text string, target Target) bool {
	if _, rest, found := strings.Cut(text, "://"); found {
		text = rest
	}
	groups := regexp.MustCompile(`^(?:[^/?#]*@)?([^/?#]*)([^?#]*)`).FindStringSubmatch(strings.TrimSpace(text))
	if target.Single != nil && target.Single.Network == "unix" {
		path, err := url.PathUnescape(groups[2])
		return target.Address == path || err != nil && target.Address == groups[2]
	}
	return hasHosts(target, groups[1])
}

// hasHosts reports whether target's addresses include each of the comma-separated hosts.
func hasHosts(target Target, hosts string) bool {
	addresses := strings.Split(target.Address, ",")
	for host := range strings.SplitSeq(hosts, ",") {
		expected := url.URL{Host: strings.TrimSpace(host)}
		if !slices.ContainsFunc(addresses, func(address string) bool {
			actual := url.URL{Host: address}
			return actual.Hostname() == cmp.Or(expected.Hostname(), "localhost") && (expected.Port() == "" || actual.Port() == expected.Port())
		}) {
			return false
		}
	}
	return true
}

func FuzzValidURLHasStandardHost(f *testing.F) {
	for _, texts := range []map[string]string{validURLs, invalidURLs} {
		for text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		standard, standardErr := parseStandard(text)
		target, err := parseWithoutFiles(t, text)
		switch {
		case standardErr != nil || err != nil:
		case standard.Scheme == "unix":
			if target.Single.Addr != standard.Path {
				t.Errorf("Parse(%q): path = %q, expected %q", text, target.Single.Addr, standard.Path)
			}
		case !hasHosts(target, standard.Host):
			t.Errorf("Parse(%q): Address = %q, expected %q", text, target.Address, standard.Host)
		}
	})
}

func FuzzEscapedCredentialsRoundTrip(f *testing.F) {
	f.Add("me@corp", "p@ss/?password=%41#")
	f.Fuzz(func(t *testing.T, user, password string) {
		login := url.UserPassword(user, password).String()
		for form, expected := range map[string]string{
			"redis://%s@db":              "tcp db:6379/0 [%s|%s]",
			"unix://%s@/sock":            "unix /sock/0 [%s|%s]",
			"redis+cluster://%s@db":      "cluster [db:6379] [%s|%s]",
			"redis+sentinel://%s@db/one": "sentinel [db:26379] [|] one/0 [%s|%s]",
		} {
			text := fmt.Sprintf(form, login)
			if target, err := Parse(text); err != nil {
				t.Errorf("Parse(%q): %v", text, err)
			} else if actual := formatTarget(target); actual != fmt.Sprintf(expected, user, password) {
				t.Errorf("Parse(%q) = %s", text, actual)
			}
		}
	})
}
