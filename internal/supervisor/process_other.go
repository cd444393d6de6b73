//go:build unix && !linux

package supervisor

import "os"

// Without a subreaper, only the command's process group can be tracked.
const hasSubreaper = false

func getExecutablePath() (string, error) { return os.Executable() }

func setProcessName(string) {}

func becomeSubreaper() error { return nil }

func killGroupOnExit(processGroup) (cancel func()) { return func() {} }

func listDescendants() []descendant { return nil }
