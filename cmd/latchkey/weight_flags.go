package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/latchkey/latchkey"
)

// A weightFlag takes the number of permits in one lease.
type weightFlag int64

func (w *weightFlag) Type() string   { return "number" }
func (w *weightFlag) String() string { return strconv.FormatInt(int64(*w), 10) }

func (w *weightFlag) Set(value string) error {
	var n numberFlag
	if n.Set(value) != nil || n.value < 1 || n.value > latchkey.MaxLeasePermits {
		return fmt.Errorf("expected a weight of at least 1 and at most %d", latchkey.MaxLeasePermits)
	}
	*w = weightFlag(n.value)
	return nil
}

// A withFlag takes NAME or NAME=WEIGHT, any number of times.
type withFlag struct {
	names   []string
	weights []weightFlag
}

// Type has a suffix that makes cobra complete the flag again after it has been used.
func (w *withFlag) Type() string   { return "nameArray" }
func (w *withFlag) String() string { return strings.Join(w.names, ",") }

func (w *withFlag) Set(value string) error {
	weight := weightFlag(1)
	name, weightText, hasWeight := strings.CutLast(value, "=")
	if hasWeight {
		if err := weight.Set(weightText); err != nil {
			return fmt.Errorf(`%w after the last "="; a name that contains "=" needs a weight`, err)
		}
	}
	if name == "" {
		return errors.New("the name is empty")
	}
	w.names, w.weights = append(w.names, name), append(w.weights, weight)
	return nil
}
