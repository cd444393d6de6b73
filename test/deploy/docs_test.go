package deploy_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/dial"
	"github.com/latchkey/latchkey/internal/testutil"
)

// findAllInRedisPage returns the first group of each match of pattern in docs/redis.md.
// There must be some.
func (f *testFixture) findAllInRedisPage(pattern string) (matches []string) {
	f.Helper()
	for _, groups := range regexp.MustCompile(pattern).FindAllSubmatch(f.Must(os.ReadFile("../../docs/redis.md")), -1) {
		matches = append(matches, string(groups[1]))
	}
	if len(matches) == 0 {
		f.Fatalf("docs/redis.md has no match of %q", pattern)
	}
	return matches
}

// findInRedisPage returns the first result of findAllInRedisPage.
func (f *testFixture) findInRedisPage(pattern string) string {
	f.Helper()
	return f.findAllInRedisPage(pattern)[0]
}

// findCodeSpans returns the inline code in text that matches pattern. There must be some.
func (f *testFixture) findCodeSpans(text, pattern string) (spans []string) {
	f.Helper()
	for _, groups := range regexp.MustCompile("`("+pattern+")`").FindAllStringSubmatch(text, -1) {
		spans = append(spans, groups[1])
	}
	if len(spans) == 0 {
		f.Fatalf("no inline code matches %q in:\n%s", pattern, text)
	}
	return spans
}

func TestDocumentedConfigurationPreservesCounterAcrossRestart(t *testing.T) {
	f := newFixture(t)
	var args []string
	for directive := range strings.Lines(f.findInRedisPage("(?s)```conf\n(.*?)```")) {
		args = append(args, strings.Fields("--"+directive)...)
	}
	server := testutil.StartServer(t, args...)
	f.Result(f.NewClientAt(server.URL()).Semaphore("credits").TrySetPermits(f.Ctx, 7)).Equal(true)

	admin := server.Client()
	f.WaitUntil("the server has written its AOF buffer", func() bool {
		return strings.Contains(f.Must(admin.Info(f.Ctx, "persistence").Result()), "aof_buffer_length:0\r\n")
	})
	server.Restart()
	f.Result(f.NewClientAt(server.URL()).Semaphore("credits").AvailablePermits(f.Ctx)).Equal(7)
}

// describeTarget returns the row of the table of URLs that target belongs to.
func describeTarget(target dial.Target) string {
	switch {
	case target.Single != nil && target.Single.TLSConfig != nil,
		target.Sentinel != nil && target.Sentinel.TLSConfig != nil,
		target.Cluster != nil && target.Cluster.TLSConfig != nil:
		return "TLS"
	case target.Sentinel != nil:
		return "Sentinel"
	case target.Cluster != nil:
		return "Cluster"
	case target.Single.Network == "unix":
		return "Unix socket"
	default:
		return "One server"
	}
}

// The URL tests only parse: dial.Parse opens no connection.
func TestDocumentedURLsSelectTheirDeployment(t *testing.T) {
	f := newFixture(t)
	caOption := f.findInRedisPage("`(\\?\\w+=)/path/ca.pem`") + testutil.NewCertificate(t).CertFile
	for row := range strings.Lines(f.findInRedisPage(`\| Deployment \| URL \|\n.*\n((?:\|.*\n)+)`)) {
		deployment := strings.TrimSpace(strings.Split(row, "|")[1])
		for _, url := range f.findCodeSpans(row, `[a-z]\S*:\S+`) {
			if strings.HasSuffix(url, "://") { // the TLS row has only schemes
				url += "host:6379"
				if strings.Contains(url, "sentinel") {
					url += "/mymaster"
				}
				url += caOption
			}
			f.Equal("the deployment of "+url, describeTarget(f.Must(dial.Parse(url))), deployment)
		}
	}
}

func TestDocumentedPasswordsNeedEscaping(t *testing.T) {
	f := newFixture(t)
	for _, url := range f.findCodeSpans(f.findInRedisPage(`(?s)### Escaping\n(.*?)\n#`), `redis://\S+`) {
		f.ErrorContains(testutil.ErrorOf(dial.Parse(url)), "percent-encode")
	}
	forms := f.findCodeSpans(f.findInRedisPage("write (`\\S+` as `\\S+`)"), `\S+`)
	password, escaped := forms[0], forms[1]
	f.Equal("the password of "+escaped, f.Must(dial.Parse("redis://:"+escaped+"@host")).Single.Password, password)
}
