package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/latchkey/latchkey"
)

const (
	idsVariable       = "LATCHKEY_PERMIT_IDS"
	tokenVariable     = "LATCHKEY_TOKEN"
	resourcesVariable = "LATCHKEY_RESOURCES"

	// Linux refuses to start a program with a variable of more than 128 KiB.
	maxIDsInVariable = 3900
)

// A variableFlag takes the name of an environment variable.
type variableFlag string

func (v *variableFlag) Type() string   { return "name" }
func (v *variableFlag) String() string { return string(*v) }

func (v *variableFlag) Set(value string) error {
	if !regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString(value) {
		return errors.New("expected the name of a variable, such as CUDA_VISIBLE_DEVICES")
	}
	*v = variableFlag(value)
	return nil
}

// buildEnvironment replaces the variables of any run that this one is nested in. The
// resources are those of the first lease that has any, and variable, if not empty, gets them too.
func buildEnvironment(leases []*latchkey.Lease, variable string) ([]string, error) {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == idsVariable || name == tokenVariable || name == resourcesVariable || variable != "" && name == variable
	})
	if ids := leases[0].IDs(); len(ids) <= maxIDsInVariable {
		env = append(env, idsVariable+"="+strings.Join(ids, " "))
	}
	env = append(env, tokenVariable+"="+strconv.FormatInt(leases[0].Token(), 10))

	for _, lease := range leases {
		if resources := strings.Join(lease.Resources(), ","); resources != "" {
			if variable != "" {
				env = append(env, variable+"="+resources)
			}
			return append(env, resourcesVariable+"="+resources), nil
		}
	}
	if variable != "" {
		return nil, withHint(fmt.Errorf("--env %s has nothing to set, since the semaphore has no resources", variable),
			"name them with --resources or 'latchkey set --resources'")
	}
	return env, nil
}
