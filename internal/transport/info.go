package transport

import (
	"strconv"
	"strings"
	"time"
)

// An info is the fields of a reply to INFO.
type info map[string]string

func parseInfo(text string) info {
	fields := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// getInt returns zero for a field that is missing.
func (i info) getInt(name string) int64 {
	value, _ := strconv.ParseInt(i[name], 10, 64)
	return value
}

// getUptime returns an upper bound on the time since the server started, which Redis
// knows to the second.
func (i info) getUptime(serverMicros int64) (uptime time.Duration, ok bool) {
	if i["uptime_in_seconds"] == "" {
		return 0, false
	}
	if i["server_time_usec"] != "" {
		serverMicros = i.getInt("server_time_usec")
	}
	return time.Duration(i.getInt("uptime_in_seconds"))*time.Second + time.Duration(serverMicros%1e6)*time.Microsecond, true
}

// getEvictionPolicy returns the policy, or "" if the server never evicts.
func (i info) getEvictionPolicy() string {
	if policy := i["maxmemory_policy"]; i.getInt("maxmemory") > 0 && policy != "noeviction" {
		return policy
	}
	return ""
}

// replicationInfo is what matters in the section on replication.
type replicationInfo struct {
	id         string
	isReplica  bool
	isPromoted bool // it has been a replica, or has restarted from a snapshot
	hasBacklog bool // it has had a replica within the last hour, or is promoted
	offset     int64
	syncCount  int64 // how often a replica has attached; -1 without the stats section

	hasAttachedReplica bool          // even one that is still syncing
	replicaCount       int           // of those that are online
	replicaLag         time.Duration // the least time since one acknowledged
	replicaOffset      int64         // the greatest that one acknowledged
}

func (i info) getReplication() replicationInfo {
	r := replicationInfo{
		id: i["master_replid"], isReplica: i["role"] == "slave", isPromoted: i.getInt("second_repl_offset") > 0,
		hasBacklog: i["repl_backlog_active"] == "1", offset: i.getInt("master_repl_offset"),
	}
	if r.syncCount = -1; i["sync_full"] != "" {
		r.syncCount = i.getInt("sync_full") + i.getInt("sync_partial_ok")
	}
	r.hasAttachedReplica = i.getInt("connected_slaves") > 0
	for index := range i.getInt("connected_slaves") {
		replica := parseInfo(strings.NewReplacer(",", "\n", "=", ":").Replace(i["slave"+strconv.FormatInt(index, 10)]))
		// redis-cli --replica has port 0 and never acknowledges. Kvrocks reports no state.
		if state := replica["state"]; replica.getInt("port") == 0 || state != "" && state != "online" {
			continue
		}
		lag := time.Duration(replica.getInt("lag")) * time.Second
		if r.replicaCount++; r.replicaCount == 1 || lag < r.replicaLag {
			r.replicaLag = lag
		}
		r.replicaOffset = max(r.replicaOffset, replica.getInt("offset"))
	}
	return r
}
