package transport

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

// A pausingSource pauses its caller after BuildBatch has left the stream idle.
type pausingSource struct {
	*fakeSource
	resume chan struct{}
}

func (s pausingSource) BuildBatch(b *Batch) bool {
	hasBatch := s.fakeSource.BuildBatch(b)
	if !hasBatch {
		<-s.resume
	}
	return hasBatch
}

func TestPreviousOwnerDoesNotModifyAnIdleStream(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		s, resume := f.newSource("jobs"), make(chan struct{})
		s.source = pausingSource{s, resume}
		s.Schedule()
		s.addBatch(s.Schedule)
		first := f.receiveRequest()
		close(resume)
		synctest.Wait()
		first.disconnect()
		f.Equal("sequence number of the retry", f.receiveRequest().getSequence(), first.getSequence())
	})
}

func TestTLSAlertAfterTheWriteIsAmbiguous(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startSource("jobs")
		first := f.receiveRequest()
		first.conn.readError.Store(&net.OpError{Op: "remote error", Err: errors.New("tls: internal error")})
		first.disconnect()
		f.Equal("sequence number of the retry", f.receiveRequest().getSequence(), first.getSequence())
	})
}

func TestMalformedReplyIsUnconfirmed(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		s := f.startSource("jobs")
		f.receiveRequest().replies <- "+OK\r\n"
		f.ErrorIs(f.receiveOutcome(s).err, schema.ErrMalformed, errs.ErrUnconfirmed)
	})
}
