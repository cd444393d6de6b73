// Package testutil has the assertions that all test suites share (see [Assert]),
// and runs real Redis servers: standalone, behind Sentinel or as a cluster, with
// a proxy that injects network faults. It does not import latchkey; package
// fixture adds latchkey clients.
//
// Each server has a loopback port and a temporary directory of its own, so
// tests may run in parallel, in any number of processes. Servers stop when
// their test ends. On Linux they also die if the test process does.
//
// The server program is $LATCHKEY_TEST_SERVER, which may be redis-server or
// valkey-server, or else the redis-server on PATH. Without one, tests are
// skipped, unless $LATCHKEY_REQUIRE_SERVER is set, which makes them fail.
//
// Nothing here returns an error. Failures go to the Fatalf of the [TB] that
// the server or proxy was started with.
package testutil
