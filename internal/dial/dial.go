// Package dial turns server URLs into go-redis clients. Its errors contain no part
// of a password.
package dial

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
)

var (
	errScheme    = errors.New("its scheme must be redis, rediss, valkey or valkeys, optionally with +sentinel or +cluster, or unix")
	errAmbiguous = errors.New(`it is ambiguous: if the text before its last "@" ends with a password, ` +
		`percent-encode the password's "/", "?", "#" and "@" as %2F, %3F, %23 and %40`)
)

// Parse reads a URL in one of the forms that latchkey.Open lists.
func Parse(text string) (Target, error) {
	target, err := parseURL(strings.TrimSpace(text))
	if err != nil {
		return Target{}, fmt.Errorf("%w: server URL: %w", errs.ErrInvalidArgument, err)
	}
	return target, nil
}

func parseURL(text string) (Target, error) {
	if text == "" {
		return Target{}, errors.New("it is empty; try redis://localhost:6379")
	}
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		scheme, rest = "redis", text
	}
	scheme, topology, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(scheme), "-", "+"), "+")
	scheme = strings.Replace(scheme, "valkey", "redis", 1)
	if scheme != "redis" && scheme != "rediss" && (scheme != "unix" || topology != "") {
		return Target{}, errScheme
	}

	// After this the host is fixed: no error leads to a second interpretation.
	rest = escapePassword(rest)
	mayBePassword := hasAtAfterAuthority(rest)
	target, err := buildTarget(scheme, topology, splitStandard(rest), mayBePassword)
	if err != nil && mayBePassword && !errors.Is(err, errScheme) {
		return Target{}, fmt.Errorf("%w; otherwise %w", errAmbiguous, err)
	}
	return target, err
}

func buildTarget(scheme, topology string, split splitURL, mayBePassword bool) (Target, error) {
	if split.hasFragment {
		return Target{}, errors.New(`it has a fragment; percent-encode "#" as %23`)
	}
	q, err := parseQuery(split.query, mayBePassword)
	if err != nil {
		return Target{}, err
	}
	allowsEviction, evictionErr := q.removeBoolOption("allow_eviction", false)
	awaitsReplicaAck, ackErr := q.removeBoolOption("replica_ack", true)
	if err := cmp.Or(evictionErr, ackErr); err != nil {
		return Target{}, err
	}
	files := q.removeCredentialFiles()
	if word, _ := split.user.Password(); split.isUserOneWord && files.password.path != "" {
		split.user = url.UserPassword(word, "") // with the password elsewhere, it is the username
	}
	target, err := buildTopology(scheme, topology, split, q)
	if err != nil {
		return Target{}, err
	}
	target.AllowsEviction, target.SkipsReplicaAck = allowsEviction, !awaitsReplicaAck
	return target, files.configureTarget(target)
}

func buildTopology(scheme, topology string, split splitURL, q query) (Target, error) {
	b := targetBuilder{base: url.URL{Scheme: scheme, User: split.user}, hosts: split.hosts, query: q}
	if scheme == "unix" {
		return b.buildUnix(unescapeIfValid(split.path))
	}
	path := strings.Trim(split.path, "/")
	switch {
	case topology == "sentinel":
		return b.buildSentinel(b.convertSentinelURL(path))
	case topology == "" && q.Has("master_name"):
		return b.buildSentinel(path)
	case topology == "cluster" || topology == "" && q.Has("addr"):
		return b.buildCluster(path)
	case topology == "":
		return b.buildStandalone(path)
	}
	return Target{}, errScheme
}

// A targetBuilder rewrites a URL into the form that go-redis parses.
type targetBuilder struct {
	base  url.URL // without the query
	hosts string
	query query
}

func (b *targetBuilder) buildUnix(path string) (Target, error) {
	switch {
	case b.hosts != "" && b.hosts != "localhost" || strings.TrimSpace(path) == "":
		return Target{}, errors.New("it needs an absolute path and no host, as in unix:///run/redis.sock")
	case b.base.User != nil && strings.Contains(path, "@/"):
		return Target{}, errors.New(`its path can't have "@/" after a password`)
	}
	b.base.Path = path
	options, err := parseOptions(redis.ParseURL, b.base, b.query)
	return Target{Address: path, Single: options}, err
}

func (b *targetBuilder) buildStandalone(database string) (Target, error) {
	if strings.Contains(b.hosts, ",") {
		return Target{}, errors.New("it has several hosts, so its scheme must end in +sentinel or +cluster")
	}
	if err := b.setAddresses("6379", database); err != nil {
		return Target{}, err
	}
	options, err := parseOptions(redis.ParseURL, b.base, b.query)
	if err != nil {
		return Target{}, err
	}
	return Target{Address: options.Addr, Single: options}, nil
}

func (b *targetBuilder) buildCluster(database string) (Target, error) {
	if database != "" && database != "0" {
		return Target{}, errors.New("a cluster has only database 0")
	}
	if err := b.setAddresses("6379", ""); err != nil {
		return Target{}, err
	}
	options, err := parseOptions(redis.ParseClusterURL, b.base, b.query)
	if err != nil {
		return Target{}, err
	}
	if options.TLSConfig != nil && options.TLSConfig.ServerName != "" { // tls_verify_node_host clears it
		options.Dialer = newClusterTLSDialer(options)
	}
	return Target{Address: strings.Join(options.Addrs, ","), Cluster: options}, nil
}

// convertSentinelURL moves the primary's name and credentials to the query, since in
// go-redis's form the user information is for the Sentinels.
func (b *targetBuilder) convertSentinelURL(path string) (database string) {
	database = path
	if !b.query.Has("master_name") {
		var name string
		name, database, _ = strings.Cut(path, "/")
		b.query.Set("master_name", unescapeIfValid(name))
	}
	if password, ok := b.base.User.Password(); ok {
		b.query.Set("username", b.base.User.Username())
		b.query.Set("password", password)
	}
	b.base.User = url.UserPassword(b.query.removeOption("sentinel_username"), b.query.removeOption("sentinel_password"))
	return database
}

func (b *targetBuilder) buildSentinel(database string) (Target, error) {
	if b.query.Get("master_name") == "" {
		return Target{}, errors.New("it needs the primary's name, as in redis+sentinel://host:26379/mymaster")
	}
	if err := b.setAddresses("26379", database); err != nil {
		return Target{}, err
	}
	options, err := parseOptions(redis.ParseFailoverURL, b.base, b.query)
	if err != nil {
		return Target{}, err
	}
	if options.ReplicaOnly || options.RouteByLatency || options.RouteRandomly {
		return Target{}, errors.New("latchkey uses only the primary, so remove the options for replicas")
	}
	if options.TLSConfig != nil {
		options.TLSConfig.ServerName = "" // each server is verified under its own host
	}
	return Target{Address: strings.Join(options.SentinelAddrs, ","), Sentinel: options}, nil
}

// setAddresses makes the first host the URL's, and the others addr options.
func (b *targetBuilder) setAddresses(defaultPort, database string) error {
	addresses, err := parseAddresses(b.hosts, defaultPort)
	if err != nil {
		return err
	}
	if _, err := strconv.ParseUint(cmp.Or(database, "0"), 10, 31); err != nil {
		return errors.New("its database must be a number")
	}
	b.base.Host, b.base.Path = addresses[0], "/"+database
	for _, address := range addresses[1:] {
		b.query.Add("addr", address)
	}
	return nil
}
