package deploy_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

const (
	user          = "latchkey"
	password      = "s3cr3t/p@ss"
	wrongPassword = "hunter2"
)

// addUser sets the ACL of user to rule, and returns a URL with its credentials.
func (f *testFixture) addUser(server *testutil.Server, rule string) string {
	f.Helper()
	f.NoError(server.Client().ACLSetUser(f.Ctx, user, strings.Fields("reset on >"+password+" "+rule)...).Err())
	return "redis://" + user + ":" + password + "@" + server.Addr
}

// assertFailedFast asserts that err reports cause before the timeout, is not
// ErrUnconfirmed, and contains no password.
func (f *testFixture) assertFailedFast(err error, cause string) {
	f.Helper()
	f.assertErrorWithText(err, latchkey.ErrUnavailable, cause)
	switch text := err.Error(); {
	case errors.Is(err, latchkey.ErrUnconfirmed):
		f.Fatalf("error = %v, expected one that does not match ErrUnconfirmed", err)
	case errors.Is(err, context.DeadlineExceeded), strings.Contains(text, "timed out"):
		f.Fatalf("error = %v, expected a failure before the timeout", err)
	case strings.Contains(text, password), strings.Contains(text, wrongPassword):
		f.Fatalf("the error contains a password: %v", err)
	}
}

// assertAllWritesRejected makes calls with each cancellation mode: blocking, bounded by
// the timeout, and always delivered.
func (f *testFixture) assertAllWritesRejected(client *latchkey.Client, admin *redis.Client, cause string) {
	f.Helper()
	ctx := f.contextWithTimeout(f.Timeout / 2)
	for _, err := range []error{
		testutil.ErrorOf(client.LeaseSemaphore("leases", latchkey.WithInitialPermits(1)).Acquire(ctx, 1)),
		client.Semaphore("counter").Acquire(ctx, 1),
		client.Semaphore("counter").Release(ctx, 1),
		testutil.ErrorOf(client.Latch("latch").TrySetCount(ctx, 1)),
		client.Latch("latch", latchkey.WithInitialCount(2, "run")).CountDown(ctx),
	} {
		f.assertFailedFast(err, cause)
	}
	f.NoError(client.Close())
	f.Result(admin.DBSize(ctx).Result()).Equal(0)
}

func TestWrongPasswordFailsFast(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t, "--requirepass", password)
	for _, login := range []struct{ user, password, cause string }{
		{"", wrongPassword, "WRONGPASS"},
		{"nobody", password, "WRONGPASS"},
		{"", "", "NOAUTH"},
	} {
		_, err := latchkey.Open(f.Ctx, "redis://"+login.user+":"+login.password+"@"+server.Addr, latchkey.WithTimeout(f.Timeout))
		f.assertFailedFast(err, login.cause)

		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: login.user, Password: login.password})
		client := f.NewClientOn(rdb)
		_, err = client.List(f.Ctx)
		f.assertFailedFast(err, login.cause)
		f.assertAllWritesRejected(client, server.Client(), login.cause)
		f.NoError(rdb.Close())
	}
}

func TestMissingKeyPermissionFailsFast(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	for _, patterns := range []string{"~other:*", "~leases ~counter ~latch"} {
		f.assertAllWritesRejected(f.NewClientAt(f.addUser(server, patterns+" &* +@all")), server.Client(), "NOPERM")
	}
}

func TestMissingCommandPermissionFailsFastWithCommandName(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	needed := []string{"evalsha", "eval", "time"}
	if server.AtLeast(7, 0) { // older servers have no redis.acl_check_cmd
		optional := []string{"ping", "scan", "hscan", "info", "wait", "publish", "pubsub|numsub", "subscribe", "unsubscribe"}
		needed = slices.DeleteFunc(parseCommands(f.readDocumentedRules()[0]), func(c string) bool { return slices.Contains(optional, c) })
	}
	for _, command := range needed {
		t.Run(command, func(t *testing.T) {
			f := newSerialFixture(t)
			admin := server.Client()
			f.NoError(errors.Join(admin.FlushAll(f.Ctx).Err(), admin.ScriptFlush(f.Ctx).Err()))
			f.addUser(server, "~* &* +@all -"+command)
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: user, Password: password})
			defer rdb.Close()
			f.assertAllWritesRejected(f.NewClientOn(rdb), admin, command)
		})
	}
}

// readDocumentedRules returns the rule of each ACL SETUSER in docs/redis.md: the base
// rule, the additions for a cluster and for a Redis 7 cluster, and the patterns for a
// name prefix.
func (f *testFixture) readDocumentedRules() []string {
	f.Helper()
	rules := f.findAllInRedisPage("(?m)^ACL SETUSER " + user + " (.+)")
	if len(rules) != 4 {
		f.Fatalf("docs/redis.md has %d rules, expected 4", len(rules))
	}
	return rules
}

func parseCommands(rule string) (commands []string) {
	for word := range strings.FieldsSeq(rule) {
		if command, ok := strings.CutPrefix(word, "+"); ok {
			commands = append(commands, command)
		}
	}
	return commands
}

// deniedProbe matches the ACL LOG entries of feature-detection commands. Redis 6.2 omits
// the subcommand.
var deniedProbe = regexp.MustCompile(`context:toplevel .*object:(pubsub(\|shardnumsub)?|cluster(\|shards)?) `)

// assertRuleSufficientAndMinimal asserts that the servers denied only feature-detection
// commands, and that INFO commandstats shows a call of each command in rule.
func (f *testFixture) assertRuleSufficientAndMinimal(rule string, servers ...*testutil.Server) {
	f.Helper()
	for _, server := range servers {
		denials, err := server.Client().Do(f.Ctx, "ACL", "LOG", 128).Slice()
		f.NoError(err)
		for _, denial := range denials {
			if text := fmt.Sprint(denial); !deniedProbe.MatchString(text) {
				f.Errorf("%s denied %s", server.Addr, text)
			}
		}
	}
	for _, command := range parseCommands(rule) {
		parent, _, _ := strings.Cut(command, "|") // Redis 6.2 counts only the parent command
		f.WaitUntil("a use of "+command, func() bool {
			return slices.ContainsFunc(servers, func(server *testutil.Server) bool {
				admin := server.Client()
				defer admin.Close()
				calls := f.getCommandCallCounts(admin)
				return calls[command]+calls[parent] > 0
			})
		})
	}
}

// keepSubscribed starts a waiter on the shard of prefix. It keeps the pub/sub connection
// open, so client ends other subscriptions with UNSUBSCRIBE.
func keepSubscribed(ctx context.Context, client *latchkey.Client, prefix string) {
	client.Semaphore(prefix+"blocked").AcquireAsync(ctx, 1)
}

func TestDocumentedACLIsSufficientAndMinimal(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	primary.StartReplica()
	rule := f.readDocumentedRules()[0]
	url := f.addUser(primary, rule)
	f.NoError(primary.Client().ConfigResetStat(f.Ctx).Err())

	a, b := f.NewClientAt(url), f.NewClientAt(url)
	keepSubscribed(f.Ctx, b, "")
	f.exerciseAllKinds(a, b, "")
	f.assertWakeupByNotification(a, b, "handoff")
	f.assertRuleSufficientAndMinimal(rule, primary)
}

func TestDocumentedClusterACLIsSufficientAndMinimal(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	rules := f.readDocumentedRules()
	additions := rules[1]
	if c.Servers()[0].AtLeast(7, 0) {
		additions += " " + rules[2]
	}
	for _, node := range c.Servers() {
		f.addUser(node, rules[0]+" "+additions)
		f.NoError(node.Client().ConfigResetStat(f.Ctx).Err())
	}

	url := "redis+cluster://" + user + ":" + password + "@" + c.Addrs[0]
	a, b := f.NewClientAt(url), f.NewClientAt(url)
	keepSubscribed(f.Ctx, b, hashTag)
	f.exerciseAllKinds(a, b, hashTag)
	f.assertWakeupByNotification(a, b, "handoff")
	f.assertRuleSufficientAndMinimal(additions, c.Servers()...)
}

func TestDocumentedPrefixACLRestrictsNames(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	rules := f.readDocumentedRules()
	url := f.addUser(server, rules[0]+" "+rules[3])
	a, b := f.NewClientAt(url), f.NewClientAt(url)
	f.exerciseAllKinds(a, b, "app:")
	f.assertWakeupByNotification(a, b, "app:handoff")
	f.assertRuleSufficientAndMinimal("", server)

	others := f.NewClientOn(server.Client()).Semaphore("other:jobs")
	f.NoError(others.Release(f.Ctx, 1))
	f.assertFailedFast(a.Semaphore("other:jobs").Acquire(f.Ctx, 1), "NOPERM")
	f.Result(others.AvailablePermits(f.Ctx)).Equal(1)
	f.assertListed(a, "app:handoff")
}
