package supervisor

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// listDescendants returns this process's descendants, parents first. The scan is
// not atomic, so it can miss a process that starts meanwhile.
func listDescendants() []descendant {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return nil
	}
	children := readChildrenByParent()
	namespaceDepth := len(readNamespacePIDs(self)) - 1

	var descendants []descendant
	var visit func(parent string, branchPID int)
	visit = func(parent string, branchPID int) {
		entries := children[parent]
		delete(children, parent) // pid reuse during the scan could form a cycle
		for _, entry := range entries {
			process := descendant{translatePID(entry, namespaceDepth), branchPID}
			if parent == self {
				process.branchPID = process.pid
			}
			if process.pid > 0 {
				descendants = append(descendants, process)
			}
			visit(entry, process.branchPID)
		}
	}
	visit(self, 0)
	return descendants
}

// readChildrenByParent maps each entry of /proc to the entries of its children.
// /proc/PID/task/TID/children would be cheaper, but not every kernel has it.
func readChildrenByParent() map[string][]string {
	children, isRead := map[string][]string{}, map[string]bool{}
	// The first pass can take longer than a process that forks and exits. Later passes
	// read only the new entries, and so find one that is still running.
	const passCount = 3
	for range passCount {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			name := entry.Name()
			if _, err := strconv.Atoi(name); err != nil || isRead[name] {
				continue
			}
			isRead[name] = true
			// The format is "pid (name) state ppid ...", and name can contain any byte.
			stat, _ := os.ReadFile("/proc/" + name + "/stat")
			if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
				parent := string(fields[1])
				children[parent] = append(children[parent], name)
			}
		}
	}
	return children
}

// translatePID returns the pid that kill(2) needs for an entry of /proc, or 0 if the
// process has exited. They differ if /proc was mounted in an outer PID namespace.
func translatePID(entry string, namespaceDepth int) int {
	if namespaceDepth > 0 {
		pids := readNamespacePIDs(entry)
		if len(pids) <= namespaceDepth {
			return 0
		}
		entry = pids[namespaceDepth]
	}
	pid, _ := strconv.Atoi(entry)
	return pid
}

// readNamespacePIDs returns a process's pid in each PID namespace, outermost first.
func readNamespacePIDs(entry string) []string {
	status, _ := os.ReadFile("/proc/" + entry + "/status")
	for line := range strings.Lines(string(status)) {
		if pids, found := strings.CutPrefix(line, "NSpid:"); found {
			return strings.Fields(pids)
		}
	}
	return nil
}
