// Package latchkeytest gives tests a latchkey client that needs no Redis. It runs
// latchkey's real scripts on miniredis, inside the test's process.
//
// [NewClient] is enough for code that has one client. The clients of one [Server] share
// its objects, as separate processes would.
//
// # Faults
//
//   - [Server.Stop] and [Server.Start] make an outage.
//   - [Server.LoseData] restarts the server empty.
//   - [Server.Advance] moves the server's clock, so that leases and objects expire.
//
// # Fake time
//
// Clients reach the server through memory, so they work inside a [testing/synctest]
// bubble. The clients and the server then share the bubble's clock, and a 15 s expiry
// takes milliseconds:
//
//	synctest.Test(t, func(t *testing.T) {
//		server := latchkeytest.NewServer(t)
//		lock := server.NewClient().LeaseSemaphore("report", latchkey.WithInitialPermits(1))
//		lease, err := lock.Acquire(t.Context(), 1)
//		...
//		server.Stop()
//		<-lease.Context().Done() // 12.5 s later, by the bubble's clock
//	})
//
// Create the server inside the bubble, and don't call [Server.URL] there. The grant of a
// [latchkey.Future] that is dropped unread in a bubble is released when its context ends or
// its client is closed, and not by garbage collection.
//
// # Limits
//
// There are no replicas, shards, access rules or memory limit. Scripts run much more
// slowly than on Redis, so measure nothing here.
package latchkeytest
