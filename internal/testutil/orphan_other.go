//go:build !linux

package testutil

import "os/exec"

// setParentDeathSignal does nothing: only Linux has PR_SET_PDEATHSIG.
func setParentDeathSignal(*exec.Cmd) {}
