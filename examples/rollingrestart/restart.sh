#!/bin/sh
# Runs COMMAND for each SERVICE, three at a time. The limit also covers anyone else
# who is running this script against the same Redis. Once one has failed, those that
# haven't begun are skipped.
#
# If one hangs, 'latchkey status restarts' shows which, and its permit's id;
# 'latchkey release restarts ID' stops it, which counts as a failure.
set -u
if [ $# -lt 2 ]; then
	echo "usage: $0 COMMAND SERVICE..." >&2
	exit 2
fi
command=$1
shift

# The latch carries a failure to the restarts that are still queued.
rollout="rollout:$(uname -n):$$:$(date +%s)"
latchkey latch set "$rollout" $# --ttl 7d || exit
pids=
trap 'latchkey delete "$rollout"' EXIT
trap 'kill $pids 2>/dev/null; wait; exit 130' INT TERM

# This runs with a permit, so the latch has failed before the next restart can begin.
# shellcheck disable=SC2016
restart_service='
	rollout=$1 command=$2 service=$3
	trap : TERM # the command gets it too, and its failure must be recorded
	latchkey latch wait "$rollout" --wait 0 --quiet --busy-exit-code 0 2>/dev/null || {
		echo "$service skipped" >&2
		exit 122
	}
	"$command" "$service" || {
		status=$?
		latchkey latch fail "$rollout" --reason "$service failed with status $status"
		exit $status
	}
	latchkey latch down "$rollout" 2>/dev/null || true # another may have failed meanwhile
'
for service; do
	latchkey run restarts --permits 3 --quiet --label "$service" -- \
		sh -c "$restart_service" sh "$rollout" "$command" "$service" &
	pids="$pids $!"
done

status=0
for pid in $pids; do
	wait "$pid"
	result=$?
	[ $result -eq 0 ] || status=1
	[ $result -eq 0 ] || [ $result -eq 122 ] || echo "$1 failed with status $result" >&2
	shift
done
exit $status
