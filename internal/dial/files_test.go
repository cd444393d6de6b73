package dial

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/testutil"
)

// writeTempFile returns the file's path, escaped for a query.
func writeTempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	testutil.Assert(t).NoError(os.WriteFile(path, []byte(content), 0o600))
	return url.QueryEscape(path)
}

func readLogin(t *testing.T, target Target) [2]string {
	var provider credentialsProvider
	switch {
	case target.Sentinel != nil:
		provider = target.Sentinel.CredentialsProviderContext
	case target.Cluster != nil:
		provider = target.Cluster.CredentialsProviderContext
	default:
		provider = target.Single.CredentialsProviderContext
	}
	username, password, err := provider(t.Context())
	testutil.Assert(t).NoError(err)
	return [2]string{username, password}
}

func TestPasswordFileContent(t *testing.T) {
	assert := testutil.Assert(t)
	for content, expected := range map[string]string{
		"pw": "pw", "pw\n": "pw", "pw\r\n": "pw", "pw\n\n": "pw",
		"p w \n":                         "p w ",
		"p%41&\xe9\n":                    "p%41&\xe9",
		"\ufeffpw\r\n":                   "pw",
		"\xff\xfep\x00w\x00\r\x00\n\x00": "pw",
	} {
		target := assert.Must(Parse("db?password_file=" + writeTempFile(t, content)))
		assert.Equal("the login", readLogin(t, target), [2]string{"", expected})
	}
}

func TestPasswordFileKeepsUsername(t *testing.T) {
	assert, option := testutil.Assert(t), "?password_file="+writeTempFile(t, "pw")
	for _, text := range []string{
		"redis://app@db", "redis://app:@db", "unix://app@/run/redis.sock", "redis+cluster://app@a,b", "redis+sentinel://app@a/main",
	} {
		assert.Equal("the login for "+text, readLogin(t, assert.Must(Parse(text+option))), [2]string{"app", "pw"})
	}
}

func TestRelativePathSurvivesChangeOfDirectory(t *testing.T) {
	assert := testutil.Assert(t)
	t.Chdir(t.TempDir())
	assert.NoError(os.WriteFile("password", []byte("pw"), 0o600))
	target := assert.Must(Parse("db?password_file=password"))
	t.Chdir(t.TempDir())
	assert.Equal("the login", readLogin(t, target), [2]string{"", "pw"})
}

func TestCertFileMayContainKey(t *testing.T) {
	assert, c := testutil.Assert(t), testutil.NewCertificate(t)
	both := string(assert.Must(os.ReadFile(c.KeyFile))) + string(assert.Must(os.ReadFile(c.CertFile)))
	config := assert.Must(Parse("rediss://db?cert_file=" + writeTempFile(t, both))).Single.TLSConfig
	assert.Equal("the certificate's hosts", assert.Must(config.GetClientCertificate(nil)).Leaf.DNSNames, []string{"localhost"})
}

func TestInvalidCredentialFileIsRefused(t *testing.T) {
	assert, c, other := testutil.Assert(t), testutil.NewCertificate(t), testutil.NewCertificate(t)
	password, dir := writeTempFile(t, secret), t.TempDir()
	for _, test := range []struct{ base, query, expected string }{
		{"", "password_file=" + dir + "/missing", "password_file " + dir + "/missing"},
		{"", "password_file=" + dir, "must be a regular file"},
		{"", "password_file=" + writeTempFile(t, "\r\n"), "is empty"},
		{"", "password_file=" + writeTempFile(t, secret+"\nuser: app\n"), "several lines"},
		{"redis://:hunter2@db", "password_file=" + password, "both a password and password_file"},
		{"redis+sentinel://a/main", "password=hunter2&password_file=" + password, "both a password and password_file"},
		{"redis://db", "cert_file=" + c.CertFile, "needs the rediss scheme"},
		{"", "key_file=" + c.KeyFile, "key_file needs cert_file"},
		{"", "cert_file=" + c.CertFile, "with no key_file"},
		{"", "cert_file=" + c.CertFile + "&key_file=" + other.KeyFile, "does not match"},
		{"", "cert_file=" + c.CertFile + "&key_file=" + password, "its unencrypted key"},
		{"", "cert_file=" + c.KeyFile + "&key_file=" + c.CertFile, c.KeyFile},
	} {
		_, err := Parse(cmp.Or(test.base, "rediss://db") + "?" + test.query)
		assert.ErrorIs(err, errs.ErrInvalidArgument)
		assert.ErrorContains(err, test.expected)
		assert.Equal("the error has the password", strings.Contains(err.Error(), secret), false)
	}
}
