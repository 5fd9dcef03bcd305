package stages_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// fileStore keeps the content of each writer that was synced, and then closed before its context had ended.
type fileStore struct {
	files                   flowtest.SyncList[string]
	openCount, writtenBytes atomic.Int64
	injectFault             func(step string) error // may be nil
}

type storedFile struct {
	store    *fileStore
	ctx      context.Context
	content  []byte
	isSynced bool
}

func (s *fileStore) getFault(step string) error {
	if s.injectFault == nil {
		return nil
	}
	return s.injectFault(step)
}

func (s *fileStore) openFile(ctx context.Context) (io.WriteCloser, error) {
	if err := s.getFault("open"); err != nil {
		return nil, err
	}
	s.openCount.Add(1)
	return &storedFile{store: s, ctx: ctx}, nil
}

func (f *storedFile) Write(data []byte) (int, error) {
	f.content = append(f.content, data...)
	f.store.writtenBytes.Add(int64(len(data)))
	return len(data), f.store.getFault("write")
}

func (f *storedFile) Sync() error {
	f.isSynced = true
	return f.store.getFault("sync")
}

func (f *storedFile) Close() error {
	f.store.openCount.Add(-1)
	err := errors.Join(f.ctx.Err(), f.store.getFault("close"))
	if err == nil && f.isSynced {
		f.store.files.Add(string(f.content))
	}
	return err
}

func formatNumbers(in stream.Stream[int]) stream.Stream[string] {
	return stages.Map(in, func(_ context.Context, v int) (string, error) { return strconv.Itoa(v) + " ", nil })
}

func TestWriterSinkRotatesBeforeAnItemWouldExceedMaxBytes(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		store := new(fileStore)
		stages.WriterSink(stream.FromSlice(h.Pipeline, []string{"ab", "cd", "ef", "oversized", "g", "hijk", "l"}), store.openFile, 5, 0)
		is.New(t).NoErr(h.Run())
		is.New(t).Equal(store.files.All(), []string{"abcd", "ef", "oversized", "ghijk", "l"})
	})
}

func TestWriterSinkStreamsItemsAndRotatesByAge(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		store, chunks := new(fileStore), make(chan []byte)
		stages.WriterSink(stream.FromChan(h.Pipeline, chunks), store.openFile, 1<<30, time.Minute)
		h.Start()
		flowtest.AdvanceTime(time.Hour)
		chunks <- make([]byte, 1<<20)
		flowtest.AdvanceTime(time.Minute - 1)
		is.Equal(store.writtenBytes.Load(), int64(1<<20))
		is.Equal(len(store.files.All()), 0)
		flowtest.AdvanceTime(time.Hour)
		close(chunks)
		is.NoErr(h.Wait())
		is.Equal(len(store.files.All()), 1) // and no empty file
	})
}

func TestWriterSinkAcknowledgesAfterClose(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		broker, values := h.AddBroker(3)
		store := &fileStore{injectFault: func(string) error {
			is.True(!strings.Contains(broker.GetOutcomeCodes(), "d"))
			time.Sleep(time.Second)
			return nil
		}}
		stages.WriterSink(formatNumbers(values), store.openFile, 1<<20, time.Hour)
		is.NoErr(h.Run())
		is.Equal(store.files.All(), []string{"0 1 2 "})
		is.Equal(broker.GetOutcomeCodes(), "ddd")
	})
}

func TestWriterSinkRewritesMessagesAfterAFailureAndEndsALocalRun(t *testing.T) {
	for _, failingStep := range []string{"open", "write", "sync", "close"} {
		for _, isLocal := range []bool{false, true} {
			flowtest.RunSubtest(t, fmt.Sprint(failingStep, "/", isLocal), func(t *testing.T, h *flowtest.Harness) {
				is := is.New(t)
				var hasFailed atomic.Bool
				store := &fileStore{injectFault: func(step string) error {
					if step == failingStep && !hasFailed.Swap(true) {
						return flowtest.ErrInjected
					}
					return nil
				}}
				retry := stream.Intercept(stages.Retry(2, time.Second))
				if isLocal {
					stages.WriterSink(formatNumbers(h.AddSliceSource(1)), store.openFile, 100, time.Hour, retry)
					is.True(errors.Is(h.Run(), flowtest.ErrInjected))
					is.Equal(len(store.files.All()), 0)
				} else {
					broker, values := h.AddBroker(3)
					stages.WriterSink(formatNumbers(values), store.openFile, 100, time.Hour, retry)
					is.NoErr(h.Run())
					is.Equal(store.files.All(), []string{"0 1 2 "})
					is.Equal(broker.GetOutcomeCodes(), "ddd")
				}
				is.Equal(store.openCount.Load(), int64(0))
			})
		}
	}
}

func TestWriterSinkSpendsNoAttemptWhileEveryCloseFails(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		store := &fileStore{injectFault: func(step string) error {
			if step == "close" && h.Elapsed() < 10*time.Minute {
				return flowtest.ErrInjected
			}
			return nil
		}}
		messages, values := h.AddLeaseBroker(200, broker.Config{CanHold: true})
		messages.Redeliver, messages.MaxAttempts, messages.Unbounded = true, 2, true
		stages.WriterSink(formatNumbers(values), store.openFile, 100, time.Second)
		h.Start()
		flowtest.AdvanceTime(20 * time.Minute)
		is.NoErr(h.Stop())
		is.Equal(messages.GetOutcomeCodes(), strings.Repeat("d", 200))
		is.Equal(len(strings.Fields(strings.Join(store.files.All(), ""))), 200)
		is.Equal(store.openCount.Load(), int64(0))
	})
}

func TestWriterSinkAcknowledgesOnlyStoredItemsUnderRandomFailuresAndStops(t *testing.T) {
	const messageCount = 100
	for seed := range uint64(30) {
		flowtest.RunSubtest(t, fmt.Sprint(seed), func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			random := rand.New(rand.NewPCG(seed, 0))
			var stepCount atomic.Int32
			failurePeriod := int32(9 + random.IntN(30))
			store := &fileStore{injectFault: func(string) error {
				if time.Sleep(10 * time.Millisecond); stepCount.Add(1)%failurePeriod == 0 {
					return flowtest.ErrInjected
				}
				return nil
			}}
			broker, values := h.AddBroker(messageCount)
			if broker.Redeliver = true; seed%3 == 0 {
				broker.Group = func(v int) string { return strconv.Itoa(v % 7) }
			}
			stages.WriterSink(formatNumbers(values), store.openFile, 1+random.IntN(60), time.Duration(random.IntN(3))*time.Second)
			h.Start()
			isStoppedEarly := seed%2 == 0
			if flowtest.AdvanceTime(time.Duration(random.IntN(500)) * time.Millisecond); !isStoppedEarly {
				flowtest.AdvanceTime(time.Hour)
			}
			is.NoErr(h.Stop())
			stored := strings.Fields(strings.Join(store.files.All(), ""))
			for v, code := range broker.GetOutcomeCodes() {
				is.True(code == 'd' || isStoppedEarly)
				is.Equal(code == 'd', slices.Contains(stored, strconv.Itoa(v)))
			}
			is.Equal(store.openCount.Load(), int64(0))
		})
	}
}
