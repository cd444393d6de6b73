package dial

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/errs"
)

// formatTarget returns the addresses and credentials of t.
func formatTarget(t Target) string {
	formatTLS := func(config *tls.Config) string {
		if config == nil {
			return ""
		}
		return " tls"
	}
	switch {
	case t.Sentinel != nil:
		o := t.Sentinel
		return fmt.Sprintf("sentinel %v [%s|%s] %s/%d [%s|%s]%s",
			o.SentinelAddrs, o.SentinelUsername, o.SentinelPassword, o.MasterName, o.DB, o.Username, o.Password, formatTLS(o.TLSConfig))
	case t.Cluster != nil:
		o := t.Cluster
		return fmt.Sprintf("cluster %v [%s|%s]%s", o.Addrs, o.Username, o.Password, formatTLS(o.TLSConfig))
	}
	o := t.Single
	return fmt.Sprintf("%s %s/%d [%s|%s]%s", o.Network, o.Addr, o.DB, o.Username, o.Password, formatTLS(o.TLSConfig))
}

var validURLs = map[string]string{
	"localhost":                        "tcp localhost:6379/0 [|]",
	":6380":                            "tcp localhost:6380/0 [|]",
	"db.example:6380/2":                "tcp db.example:6380/2 [|]",
	"[::1]:6380":                       "tcp [::1]:6380/0 [|]",
	"redis://":                         "tcp localhost:6379/0 [|]",
	"redis://[::1]":                    "tcp [::1]:6379/0 [|]",
	"  redis://my_redis:6379/\n":       "tcp my_redis:6379/0 [|]",
	"REDIS://db/15":                    "tcp db:6379/15 [|]",
	"valkey://db?db=3&dial_timeout=2s": "tcp db:6379/3 [|]",
	"rediss://db:6380":                 "tcp db:6380/0 [|] tls",
	"valkeys://db":                     "tcp db:6379/0 [|] tls",
	"redis://app:pw@db":                "tcp db:6379/0 [app|pw]",
	"redis://:pw@db":                   "tcp db:6379/0 [|pw]",
	"redis://pw@db":                    "tcp db:6379/0 [|pw]",
	"app:pw@db:6380":                   "tcp db:6380/0 [app|pw]",
	"redis://:p%40ss%2F@db":            "tcp db:6379/0 [|p@ss/]",
	"redis://:p/w:o#r?d,@ss@db/1":      "tcp db:6379/1 [|p/w:o#r?d,@ss]",
	"redis://:p@ss@db":                 "tcp db:6379/0 [|p@ss]",
	"redis://app:p#w@db":               "tcp db:6379/0 [app|p#w]",
	"redis://app:p?x=w@db?protocol=2":  "tcp db:6379/0 [app|p?x=w]",
	"redis://:pw@127.0.0.1:7000?client_name=me@host": "tcp 127.0.0.1:7000/0 [|pw]",
	"redis://db:7000/1?client_name=me@host":          "tcp db:7000/1 [|]",
	"unix://:p/w@/run/redis.sock":                    "unix /run/redis.sock/0 [|p/w]",
	"unix://:pw@/run/redis@1/my%20sock":              "unix /run/redis@1/my sock/0 [|pw]",
	"redis://:100%@db":                               "tcp db:6379/0 [|100%]",
	"rediss://:aB3+x/Yz==@db:6380":                   "tcp db:6380/0 [|aB3+x/Yz==] tls",
	"redis://me@corp.example:pw@db":                  "tcp db:6379/0 [me@corp.example|pw]",
	"redis://:пароль с пробелом@db":                  "tcp db:6379/0 [|пароль с пробелом]",
	"unix:///run/redis.sock":                         "unix /run/redis.sock/0 [|]",
	"unix:///run/redis@1/my sock":                    "unix /run/redis@1/my sock/0 [|]",
	"unix://app:pw@/run/redis.sock?db=2":             "unix /run/redis.sock/2 [app|pw]",

	"redis+cluster://a":                       "cluster [a:6379] [|]",
	"redis-cluster://a:7000, b:7001/0":        "cluster [a:7000 b:7001] [|]",
	"valkeys+cluster://app:pw@a,[::1]:7001":   "cluster [a:6379 [::1]:7001] [app|pw] tls",
	"redis://:pw@a:7000?addr=b:7001&addr=c:1": "cluster [a:7000 b:7001 c:1] [|pw]",

	"redis+sentinel://a,b:5000/main":                          "sentinel [a:26379 b:5000] [|] main/0 [|]",
	"rediss+sentinel://app:p@ss@a/main/2":                     "sentinel [a:26379] [|] main/2 [app|p@ss] tls",
	"redis+sentinel://a/my%20main":                            "sentinel [a:26379] [|] my main/0 [|]",
	"redis+sentinel://a/3?master_name=main":                   "sentinel [a:26379] [|] main/3 [|]",
	"redis+sentinel://:pw@a/main?sentinel_password=s@s":       "sentinel [a:26379] [|s@s] main/0 [|pw]",
	"redis+sentinel://a/main?sentinel_username=me@corp":       "sentinel [a:26379] [me@corp|] main/0 [|]",
	"redis://:sentinelpw@a:26379?master_name=main&password=p": "sentinel [a:26379] [|sentinelpw] main/0 [|p]",
}

func TestParseValidURLs(t *testing.T) {
	for text, expected := range validURLs {
		target, err := Parse(text)
		if err != nil {
			t.Errorf("Parse(%q): %v", text, err)
		} else if actual := formatTarget(target); actual != expected {
			t.Errorf("Parse(%q) = %s, expected %s", text, actual, expected)
		}
	}
}

// secret is a password that no message may contain.
const secret = "hunter2"

var invalidURLs = map[string]string{
	" ":                                        "empty",
	"http://:hunter2@db":                       "scheme",
	"redis+ring://db":                          "scheme",
	"unix+cluster:///run/redis.sock":           "scheme",
	"unix://":                                  "path",
	"redis://:hunter2@db:port":                 "host or port",
	"redis://:hunter2@d b":                     "host or port",
	"redis://app:hunter2":                      "host or port",
	"redis://db:65536":                         "65535",
	"redis://:hunter2@db/jobs":                 "database",
	"redis://db/-1":                            "database",
	"redis://db/0/1":                           "database",
	"redis://:hunter2@a,b":                     "+cluster",
	"db:6380,password=hunter2,ssl=True":        "hosts",
	"redis://:hunter2@db?timeout=%zz":          "query",
	"redis://:hunter2@db?tiemout=1":            "tiemout",
	"redis://db?password=hunter2":              "password",
	"redis://:hunter2@db?dial_timeout=soon":    "dial_timeout",
	"redis://db?ca_file=ca.pem":                "rediss",
	"redis+cluster://:hunter2@a/1":             "database 0",
	"redis+sentinel://:hunter2@a":              "primary's name",
	"redis+sentinel://a/main/one":              "database",
	"redis+sentinel://a/m?replica_only=1":      "primary",
	"redis+cluster://db:6380,password=hunter2": "host or port",
	"unix://run/redis.sock":                    "absolute path",

	// The standard interpretation fails, and another would use a different host.
	"redis://:p@ss/hunter2:o#r?d,@db/1":                 "percent-encode",
	"redis://:123/hunter2@db":                           "percent-encode",
	"redis://:123?hunter2=1@db":                         "percent-encode",
	"redis://:123#hunter2@db":                           "percent-encode",
	"redis://pw/hunter2@db":                             "percent-encode",
	"redis://:hunter2@db?client_nmae=me@host":           "percent-encode",
	"redis://:hunter2@db:port?client_name=me@host":      "percent-encode",
	"redis://db:port?client_name=me@host":               "percent-encode",
	"redis+sentinel://a:port/m?password=hunter2@host/m": "percent-encode",
	"unix://:p@/hunter2@/run/redis.sock":                "percent-encode",

	// An unescaped password in the query.
	"redis://db?password=x&hunter2":                      "password",
	"redis://db?client_name=a?password=x&hunter2=1":      "percent-encode",
	"redis://db?auth=x&hunter2=1":                        "auth",
	"redis+sentinel://a/m?password=x&hunter2":            "percent-encode",
	"redis+sentinel://a/m?sentinel_password=x&hunter2=1": "percent-encode",
	"redis+sentinel://a/m?password=x&db=hunter2":         "percent-encode",
	"redis+sentinel://a/m?password=x#hunter2":            "percent-encode",
	"redis+sentinel://a/m?password=x;hunter2":            "percent-encode",
	"rediss+sentinel://a/m?password=x&ca_file=hunter2":   "ca_file",
}

func TestParseErrorNamesCauseWithoutSecret(t *testing.T) {
	for text, expected := range invalidURLs {
		_, err := Parse(text)
		if !errors.Is(err, errs.ErrInvalidArgument) || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), secret) {
			t.Errorf("Parse(%q): error = %v, expected one about %q", text, err, expected)
		}
	}
}

func TestParseErrorNamesInvalidCAFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "text"), []byte("no certificate"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"text", "missing"} {
		path := filepath.Join(dir, name)
		if _, err := Parse("rediss://db?ca_file=" + url.QueryEscape(path)); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("error = %v, expected one that names %s", err, path)
		}
	}
}
