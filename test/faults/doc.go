// Package faults is a seeded fault-injection test in the style of Jepsen. Clients make
// random calls while the network, the servers and the clients fail. The history of
// those calls is then checked against latchkey's guarantees. See docs/testing.md.
package faults
