package dial

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A query is a URL's options. Its errors quote no text that could be part of a secret.
type query struct {
	url.Values
	// names are in the URL's order, for errors.
	names []string
	// The first quotableCount options can't be the remainder of an unescaped password.
	quotableCount int
}

func parseQuery(text string, mayBePassword bool) (query, error) {
	values, err := url.ParseQuery(text)
	if err != nil {
		return query{}, errors.New(`its query is malformed; percent-encode "%" and ";" in values`)
	}
	q := query{Values: values}
	for option := range strings.SplitSeq(text, "&") {
		name, _, hasValue := strings.Cut(option, "=")
		name, _ = url.QueryUnescape(name) // ParseQuery has validated it
		q.names = append(q.names, name)
		if mayBePassword = mayBePassword || !hasValue; !mayBePassword {
			q.quotableCount++
		}
		mayBePassword = mayBePassword || strings.HasSuffix(name, "password") || strings.Contains(option, "password=")
	}
	return q, nil
}

// removeOption deletes an option that go-redis doesn't know, and returns its value.
func (q query) removeOption(name string) string {
	defer q.Del(name)
	return q.Get(name)
}

// removeBoolOption is removeOption for a boolean, which has defaultValue if it is absent.
func (q query) removeBoolOption(name string, defaultValue bool) (bool, error) {
	if !q.Has(name) {
		return defaultValue, nil
	}
	value, err := strconv.ParseBool(q.removeOption(name))
	if err != nil && q.isQuotable(name) {
		return false, fmt.Errorf("its query option %q must be true or false", name)
	} else if err != nil {
		return false, errors.New("one of its query options must be true or false")
	}
	return value, nil
}

// isQuotable reports whether an error may contain the option's name.
func (q query) isQuotable(name string) bool {
	return slices.Contains(q.names[:q.quotableCount], name) && !slices.Contains(q.names[q.quotableCount:], name)
}

// parseOptions calls one of go-redis's URL parsers on base with q. That parser's
// errors quote the input, so they are replaced with one that identifies the option.
func parseOptions[T any](parse func(string) (*T, error), base url.URL, q query) (*T, error) {
	parseWith := func(values url.Values) (*T, error) {
		base.RawQuery = values.Encode()
		return parse(base.String())
	}
	if options, err := parseWith(q.Values); err == nil {
		return options, nil
	}
	for index, name := range q.names {
		if _, err := parseWith(url.Values{name: q.Values[name]}); err == nil {
			continue
		}
		if q.isQuotable(name) {
			return nil, fmt.Errorf("its query option %q is unknown for this scheme, or has an invalid value", name)
		}
		return nil, fmt.Errorf(`option %d of its query is unknown or has an invalid value; percent-encode "&" in a password as %%26`, index+1)
	}
	return nil, errors.New("it is malformed")
}

// containsKnownOption reports whether text has name=value for an option of any scheme.
func containsKnownOption(text string) bool {
	for option := range strings.SplitSeq(text, "&") {
		name, _, hasValue := strings.Cut(option, "=")
		if !hasValue {
			continue
		}
		probe := "rediss://?" + url.QueryEscape(name) + "=" // go-redis accepts an empty value for its options
		_, clusterErr := redis.ParseClusterURL(probe)
		_, sentinelErr := redis.ParseFailoverURL(probe)
		if clusterErr == nil || sentinelErr == nil || slices.Contains([]string{"addr", "allow_eviction", "replica_ack"}, name) ||
			strings.HasSuffix(name, "password") || strings.HasSuffix(name, "username") || strings.HasSuffix(name, "_file") {
			return true
		}
	}
	return false
}
