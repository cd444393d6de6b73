package supervisor

import (
	"os"
	"os/signal"
	"syscall"
)

var terminationSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

// Notify relays the termination signals to c. [Command.Run] adds the other signals
// that it forwards.
func Notify(c chan<- os.Signal) { notifyUnlessIgnored(c, terminationSignals) }

// notifyUnlessIgnored skips ignored signals, as under nohup, so that the command
// inherits their disposition.
func notifyUnlessIgnored(c chan<- os.Signal, signals []os.Signal) {
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(c, s)
		}
	}
}
