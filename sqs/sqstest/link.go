package sqstest

import (
	"context"
	"io"
	"sync"
	"time"
)

// segmentSize is the number of bytes that one call transfers before the next call on its link is served.
const segmentSize = 8 << 10

// SetBandwidth limits request bodies to bytesPerSecond in total, and response bodies likewise. Concurrent calls
// share the bandwidth equally. A call that is canceled before its request has arrived has no effect. Zero removes
// the limit.
func (s *Server) SetBandwidth(bytesPerSecond int) {
	s.updateSettings(func(c *serverSettings) {
		c.uplink, c.downlink = nil, nil
		if bytesPerSecond > 0 {
			c.uplink, c.downlink = &link{bytesPerSecond: bytesPerSecond}, &link{bytesPerSecond: bytesPerSecond}
		}
	})
}

// A link is one direction of a network path with limited bandwidth. A nil link has no limit.
type link struct {
	bytesPerSecond int

	mu        sync.Mutex
	busyUntil time.Time
}

// reserveTransfer queues byteCount bytes for transfer and returns the time until they have arrived.
func (l *link) reserveTransfer(byteCount int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.busyUntil.Before(now) {
		l.busyUntil = now
	}
	l.busyUntil = l.busyUntil.Add(time.Duration(byteCount) * time.Second / time.Duration(l.bytesPerSecond))
	return l.busyUntil.Sub(now)
}

// limitReader returns a reader that delivers the bytes of source at the link's rate, until ctx ends.
func (l *link) limitReader(ctx context.Context, source io.Reader) io.Reader {
	if l == nil {
		return source
	}
	return &linkReader{ctx: ctx, link: l, source: source}
}

type linkReader struct {
	ctx     context.Context
	link    *link
	source  io.Reader
	segment [segmentSize]byte
	unread  []byte // the part of segment that has arrived and has not been read
	err     error
}

// Read transfers whole segments, so that a call's share of the link does not depend on len(p).
func (r *linkReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		var byteCount int
		byteCount, r.err = r.source.Read(r.segment[:])
		if byteCount > 0 && !sleep(r.ctx, r.link.reserveTransfer(byteCount)) {
			byteCount, r.err = 0, r.ctx.Err()
		}
		r.unread = r.segment[:byteCount]
	}
	if len(r.unread) == 0 {
		return 0, r.err
	}
	byteCount := copy(p, r.unread)
	r.unread = r.unread[byteCount:]
	return byteCount, nil
}

// sleep reports whether duration elapsed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	if duration <= 0 {
		return true
	}
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
