//go:build unix

package cli

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpan    = regexp.MustCompile("`([^`\n]+)`")

	// exemptLine matches the shell lines that install, build, or run tests or benchmarks. It
	// also matches "latchkey demo", which TestDemoShowsEveryPartOnEmbeddedServer runs.
	exemptLine = regexp.MustCompile(`^(\w+=\S+ )?(go|make|git config) |^cd bench$|^for .*; do go test |^latchkey demo( +#.*)?$`)
	// inlineCommand matches the inline code that is a whole command, not only a subcommand's name.
	inlineCommand = regexp.MustCompile(`^(latchkey )?(run \w+ .*-- |(set|status|release|latch [a-z]+) \w)`)
	// synopsisSection matches the table of subcommands in docs/cli.md.
	synopsisSection = regexp.MustCompile(`(?s)\n## Commands\n.*?\n## `)

	urlExport   = regexp.MustCompile(`^export LATCHKEY_REDIS_URL=(?:'([^']+)'|([\w:/.@]+))$`)
	listenFlag  = regexp.MustCompile(`--listen ([\d.]+:)?\d+`)
	userProgram = regexp.MustCompile(`\./\w+\.sh`)
)

// A codeBlock is a fenced block of a page.
type codeBlock struct{ language, text string }

// readPages returns the text of the README and of each page in docs, by path.
func readPages(t testing.TB) map[string]string {
	t.Helper()
	assert, repository, pages := testutil.Assert(t), os.DirFS(repositoryPath), map[string]string{}
	for _, path := range append(assert.Must(fs.Glob(repository, "docs/*.md")), "README.md") {
		pages[path] = string(assert.Must(fs.ReadFile(repository, path)))
	}
	return pages
}

func parseCodeBlocks(page string) (blocks []codeBlock) {
	for _, groups := range fencedBlock.FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, codeBlock{groups[1], groups[2]})
	}
	return blocks
}

// listCommands returns the lines of a shell block that are not exempt.
func (b codeBlock) listCommands() (commands []string) {
	for line := range strings.Lines(b.text) {
		if line = strings.TrimSpace(line); b.language == "sh" && line != "" && !exemptLine.MatchString(line) {
			commands = append(commands, line)
		}
	}
	return commands
}

func listInlineCommands(page string) (commands []string) {
	prose := synopsisSection.ReplaceAllString(fencedBlock.ReplaceAllString(page, ""), "")
	for _, groups := range codeSpan.FindAllStringSubmatch(prose, -1) {
		if inlineCommand.MatchString(groups[1]) {
			commands = append(commands, "latchkey "+strings.TrimPrefix(groups[1], "latchkey "))
		}
	}
	return commands
}

// A page that gains a block fails this test until the block has a test and an entry here.
func TestDocumentedBlocksAreAccountedFor(t *testing.T) {
	expected := map[string]int{
		"docs/cli.md json":           1, // TestDocumentedHoldOutputMatches
		"docs/cli.md python":         1, // TestPythonSample*
		"docs/cli.md text":           1, // TestDocumentedStatusOutputMatches
		"docs/observability.md yaml": 1, // TestDocumentedAlertRulesUseExportedMetrics
		"docs/redis.md conf":         1, // TestDocumentedConfiguration*, in test/deploy
		"docs/redis.md untagged":     3, // TestDocumented*ACL*, in test/deploy
		"docs/redisson.md java":      1, // not run: the Java program of test/interop calls Redisson by reflection
	}
	actual := map[string]int{}
	for path, page := range readPages(t) {
		for _, block := range parseCodeBlocks(page) {
			switch block.language {
			case "sh": // TestDocumentedShellBlocksSucceed
			case "go": // TestDocSamplesMatchTestedCode, in examples
			case "mermaid": // a diagram
			default:
				actual[path+" "+cmp.Or(block.language, "untagged")]++
			}
		}
	}
	testutil.Assert(t).Equal("the block counts by page and language", actual, expected)
}

func TestDocumentedShellBlocksSucceed(t *testing.T) {
	t.Parallel()
	blockCount := 0
	for path, page := range readPages(t) {
		for index, block := range parseCodeBlocks(page) {
			if commands := block.listCommands(); len(commands) > 0 {
				blockCount++
				t.Run(fmt.Sprint(path, "#", index), func(t *testing.T) { newFixture(t).runDocumentedCommands(commands) })
			}
		}
	}
	if blockCount == 0 {
		t.Error("no page has a shell block that calls latchkey")
	}
}

// The inline commands of a page run in order, on one server.
func TestDocumentedInlineCommandsSucceed(t *testing.T) {
	t.Parallel()
	pages := readPages(t)
	for _, path := range []string{"README.md", "docs/cli.md", "docs/recipes.md"} {
		if len(listInlineCommands(pages[path])) == 0 {
			t.Errorf("%s has no inline command", path)
		}
	}
	for path, page := range pages {
		commands := listInlineCommands(page)
		if len(commands) == 0 {
			continue
		}
		t.Run(path, func(t *testing.T) {
			// docs/recipes.md refers to these objects of its example programs.
			f := newFixture(t)
			f.Must(f.client.Latch("primes").TrySetCount(f.Ctx, 20))
			id := f.acquireLock("restarts").Detach()[0]

			placeholders := strings.NewReplacer("NAME", "build", "ID", id, "COUNT", "2", "DUR", "1h", "TEXT", "timeout", "...", "")
			for i, command := range commands {
				commands[i] = placeholders.Replace(command)
			}
			f.runDocumentedCommands(commands)
		})
	}
}

// runDocumentedCommands runs each command with sh, and expects it to succeed. It replaces
// each address with one on loopback, and each of the user's programs with a stub.
func (f *cliFixture) runDocumentedCommands(commands []string) {
	f.Helper()
	env := []string{"BUILD=build-1", "SHARD=1", "SHARD_COUNT=1"}
	for _, command := range commands {
		if groups := urlExport.FindStringSubmatch(command); groups != nil {
			env = append(env, "LATCHKEY_REDIS_URL="+f.redirectURL(groups[1]+groups[2]))
			continue
		}
		isListener := listenFlag.MatchString(command)
		if !strings.HasPrefix(command, "latchkey ") || strings.Contains(command, "--redis") ||
			strings.Contains(listenFlag.ReplaceAllString(command, ""), "--listen") {
			f.Fatalf("cannot run %q: expected an exempt line, or a latchkey command that uses $LATCHKEY_REDIS_URL", command)
		}
		program := userProgram.FindString(command)
		if program != "" {
			f.writeFile(program, "#!/bin/sh\necho \"$0\"\n", 0o755)
		}

		p := f.newCommand("sh", "-euc", "exec "+listenFlag.ReplaceAllStringFunc(command, redirectListenFlag))
		p.Env = append(p.Env, env...)
		if !isListener {
			f.assertContains(p.start().assertQuietExit(0), program)
			continue
		}
		p.Stderr = &p.stdout
		status, body := f.scrape(p.start().waitForOutput(`(http://127\.0\.0\.1:\d+/metrics)\n`))
		f.Equal("the HTTP status of "+command, status, http.StatusOK)
		f.assertContains(body, "latchkey_omitted_objects")
	}
}

// redirectListenFlag keeps the form of the flag's value, PORT or HOST:PORT, but selects a
// free loopback port.
func redirectListenFlag(flag string) string {
	if strings.Contains(flag, ":") {
		return "--listen 127.0.0.1:0"
	}
	return "--listen 0"
}

// redirectURL returns documentedURL with the address of a server of this test. For TLS, it
// starts a server that requires the URL's user and a client certificate.
func (f *cliFixture) redirectURL(documentedURL string) string {
	f.Helper()
	u := f.Must(url.Parse(documentedURL))
	if u.Scheme == "redis" && u.RawQuery == "" {
		u.Host = f.Addr()
		return u.String()
	}
	f.Equal("the scheme of a URL with options", u.Scheme, "rediss")
	const password = "hunter2"
	certificate := testutil.NewCertificate(f)
	server := testutil.StartServer(f, certificate.ServerArgs()...)
	f.NoError(server.Client().Do(f.Ctx, "ACL", "SETUSER", u.User.Username(), "on", ">"+password, "~*", "&*", "+@all").Err())

	contents := map[string]string{
		"password_file": password,
		"cert_file":     string(f.Must(os.ReadFile(certificate.CertFile))) + string(f.Must(os.ReadFile(certificate.KeyFile))),
	}
	query := url.Values{"ca_file": {certificate.CertFile}}
	for option := range u.Query() {
		if contents[option] == "" {
			f.Fatalf("the test has no file for option %q of %s", option, documentedURL)
		}
		f.writeFile(option, contents[option], 0o600)
		query.Set(option, option)
	}
	u.Host, u.RawQuery = server.Addr, query.Encode()
	return u.String()
}

// assertDocumentedOutput compares output with the block of docs/cli.md in that language,
// apart from padding and the values that differ between runs.
func (f *cliFixture) assertDocumentedOutput(language, output string) {
	f.Helper()
	normalize := func(text string) string {
		for _, rule := range [][2]string{
			{`\b[0-9a-f]{32}\b`, "<id>"},
			{`\b\d{16}\b`, "<token>"},
			{` \d[\d.hms]*[hms]\b`, " <duration>"},
			{` [^\s/]+\[\d+\]`, " <process>"},
			{` +`, " "},
		} {
			text = regexp.MustCompile(rule[0]).ReplaceAllString(text, rule[1])
		}
		return text
	}
	if expected := f.findCLIPageBlock(language); normalize(output) != normalize(expected) {
		f.Errorf("the output is:\n%s\nexpected the form of:\n%s", output, expected)
	}
}

// findCLIPageBlock returns the first block of docs/cli.md in that language.
func (f *cliFixture) findCLIPageBlock(language string) string {
	f.Helper()
	for _, block := range parseCodeBlocks(readPages(f)["docs/cli.md"]) {
		if block.language == language {
			return block.text
		}
	}
	f.Fatalf("docs/cli.md has no %s block", language)
	return ""
}

func TestDocumentedHoldOutputMatches(t *testing.T) {
	f := newFixture(t)
	f.assertDocumentedOutput("json", f.runSuccessfully("hold", "gpu", "--permits", "4"))
}

func TestDocumentedStatusOutputMatches(t *testing.T) {
	f := newFixture(t)
	acquireGPUs := func(label string, permits int64) *latchkey.Future[*latchkey.Lease] {
		gpu := f.NewClient(latchkey.WithLabel(label)).LeaseSemaphore("gpu", latchkey.WithInitialPermits(4))
		return gpu.AcquireAsync(f.Ctx, permits, latchkey.WithFixedTTL(30*time.Minute))
	}
	f.Await(acquireGPUs("train-17", 1)).Must()
	f.Await(acquireGPUs("train-03", 1)).Must()
	f.Await(acquireGPUs("alice", 2)).Must()
	for i, label := range []string{"train-09", "nightly"} {
		acquireGPUs(label, 1)
		f.WaitForWaiters(f.client, "gpu", int64(i+1))
	}

	f.NoError(f.client.Semaphore("credits", latchkey.WithInitialPermits(100)).Acquire(f.Ctx, 23))

	shards := f.NewClient(latchkey.WithLabel("deploy")).Latch("shards")
	f.Must(shards.TrySetCount(f.Ctx, 20))
	for range 7 {
		f.NoError(shards.CountDown(f.Ctx))
	}
	shards.WaitAsync(f.Ctx)
	f.WaitForWaiters(f.client, "shards", 1)

	f.assertDocumentedOutput("text", f.runSuccessfully("status"))
}
