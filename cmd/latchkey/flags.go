package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// A textFlag is a flag that can't be empty, as it would be from an unset variable.
type textFlag string

func (t *textFlag) Type() string   { return "text" }
func (t *textFlag) String() string { return string(*t) }

func (t *textFlag) Set(value string) error {
	if value == "" {
		return errors.New("the value is empty")
	}
	*t = textFlag(value)
	return nil
}

// A durationFlag takes 90, 90s, 1.5m or 2d.
type durationFlag struct {
	value time.Duration
	isSet bool
}

func (d *durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if d.value == 0 {
		return ""
	}
	return d.value.String()
}

func (d *durationFlag) Set(value string) error {
	parsed, err := parseDuration(value)
	if err != nil || parsed < 0 {
		return errors.New("expected a duration such as 90, 90s or 1.5m")
	}
	*d = durationFlag{parsed, true}
	return nil
}

// parseDuration adds bare seconds and days to Go's forms.
func parseDuration(value string) (time.Duration, error) {
	switch strings.TrimLeft(value, "0123456789.") {
	case "":
		return time.ParseDuration(value + "s")
	case "d":
		hours, err := time.ParseDuration(strings.TrimSuffix(value, "d") + "h")
		return 24 * min(hours, math.MaxInt64/24), err
	}
	return time.ParseDuration(value)
}

// A numberFlag takes a decimal count; pflag.Int64 parses 010 as octal.
type numberFlag struct {
	value int64
	isSet bool
}

func (n *numberFlag) Type() string   { return "number" }
func (n *numberFlag) String() string { return strconv.FormatInt(n.value, 10) }

func (n *numberFlag) Set(value string) error {
	parsed, err := strconv.ParseUint(strings.TrimSpace(value), 10, 63)
	if err != nil {
		return errors.New("expected a whole number, 0 or more")
	}
	*n = numberFlag{int64(parsed), true}
	return nil
}

// An exitStatusFlag takes a status that the operating system won't truncate.
type exitStatusFlag uint8

func (s *exitStatusFlag) Type() string   { return "status" }
func (s *exitStatusFlag) String() string { return strconv.Itoa(int(*s)) }

func (s *exitStatusFlag) Set(value string) error {
	parsed, err := strconv.ParseUint(strings.TrimSpace(value), 10, 8)
	if err != nil {
		return errors.New("expected a whole number from 0 to 255")
	}
	*s = exitStatusFlag(parsed)
	return nil
}

// A priorityFlag takes a decimal number, which may be negative.
type priorityFlag int

func (p *priorityFlag) Type() string   { return "number" }
func (p *priorityFlag) String() string { return strconv.Itoa(int(*p)) }

func (p *priorityFlag) Set(value string) error {
	parsed, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil {
		return errors.New("expected a whole number")
	}
	*p = priorityFlag(parsed)
	return nil
}
