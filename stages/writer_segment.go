package stages

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"

	"github.com/sluice/sluice/internal/failure"
)

const segmentBufferSize = 64 << 10

var errSegmentAborted = errors.New("the writer was abandoned before it was closed")

// segment is one writer of a [WriterSink]. After its first error it discards what is written. One goroutine at a time uses it.
type segment struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	open      func(context.Context) (io.WriteCloser, error)
	writer    io.WriteCloser // nil until the first write, and after Close
	buffer    *bufio.Writer
	byteCount int
	err       error
	isClaimed atomic.Bool // by the call that commits it, or by an abort
}

func newSegment(ctx context.Context, open func(context.Context) (io.WriteCloser, error)) *segment {
	ctx, cancel := context.WithCancelCause(ctx)
	return &segment{ctx: ctx, cancel: cancel, open: open}
}

// runStep runs step, which calls user code, unless an earlier step has failed.
func (s *segment) runStep(action string, step func() error) {
	if s.err != nil {
		return
	}
	s.err = errSegmentAborted // it remains if step calls runtime.Goexit
	if s.err = failure.CatchPanic(step); s.err != nil {
		s.err = fmt.Errorf("%s the writer: %w", action, s.err)
	}
}

func writeValue[T ~[]byte | ~string](s *segment, value T) {
	s.byteCount += len(value)
	if s.buffer == nil {
		s.runStep("opening", s.openWriter)
	}
	s.runStep("writing to", func() error {
		_, err := s.buffer.Write(append(s.buffer.AvailableBuffer(), value...))
		return err
	})
}

func (s *segment) openWriter() error {
	writer, err := s.open(s.ctx)
	if err != nil {
		return err
	}
	if writer == nil {
		return errors.New("open returned a nil writer and a nil error")
	}
	s.writer, s.buffer = writer, bufio.NewWriterSize(writer, segmentBufferSize)
	return nil
}

// commit flushes, syncs and closes the writer, and returns the segment's first error. The end of ctx cancels the writer's context.
func (s *segment) commit(ctx context.Context) error {
	defer s.abort()
	defer context.AfterFunc(ctx, func() { s.cancel(context.Cause(ctx)) })()
	s.runStep("writing to", func() error { return s.buffer.Flush() })
	if file, ok := s.writer.(interface{ Sync() error }); ok {
		s.runStep("syncing", func() error {
			if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) { // as for a pipe
				return err
			}
			return nil
		})
	}
	s.runStep("closing", s.closeWriter)
	return s.err
}

// abort cancels the writer's context, and then closes the writer if it is still open.
func (s *segment) abort() {
	s.cancel(errSegmentAborted)
	if s.writer != nil {
		_ = failure.CatchPanic(s.closeWriter) // its items have already failed, or were released
	}
}

func (s *segment) closeWriter() error {
	writer := s.writer
	s.writer, s.buffer = nil, nil
	return writer.Close()
}
