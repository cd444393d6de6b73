//go:build !unix

package testutil

import (
	"errors"
	"fmt"
)

var errNoPause = fmt.Errorf("pausing a process: %w", errors.ErrUnsupported)

func (*process) pause() error  { return errNoPause }
func (*process) resume() error { return errNoPause }
