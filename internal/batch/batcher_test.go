package batch_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/apierror"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/batch"
)

const roundTrip, maxBytes = 20 * time.Millisecond, 1 << 20

func newError(kind apierror.Kind) error {
	return apierror.Wrap(errors.New("failed"), apierror.Class{Kind: kind})
}

type (
	config  = batch.Config[int, int]
	request = batch.Request[int, int]
)

// harness is a batcher of ints that records its requests and results.
type harness struct {
	*batch.Batcher[int, int]
	mu       sync.Mutex
	requests [][]int
	results  map[int]error
}

// newHarness sets a Call that takes a round trip and then calls respond, or accepts every entry if respond is nil.
func newHarness(ctx context.Context, t *testing.T, c config, respond func(context.Context, *request) error) *harness {
	h := &harness{results: map[int]error{}}
	c.MaxEntries, c.MaxBytes = cmp.Or(c.MaxEntries, 10), maxBytes
	c.Call = func(ctx context.Context, req *request) error {
		h.mu.Lock()
		h.requests = append(h.requests, slices.Clone(req.Entries))
		h.mu.Unlock()
		time.Sleep(roundTrip)
		if respond != nil {
			return respond(ctx, req)
		}
		return acceptEntries(req, func(int) bool { return true })
	}
	c.OnDone = func(e, result int, err error) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if _, isDuplicate := h.results[e]; isDuplicate || err == nil && result != -e {
			t.Errorf("entry %d: reported twice (%v), or with the result %d", e, isDuplicate, result)
		}
		h.results[e] = err
	}
	h.Batcher = batch.New(ctx, c)
	t.Cleanup(h.Close)
	return h
}

func acceptEntries(req *request, isAccepted func(int) bool) error {
	for i, e := range slices.Backward(req.Entries) {
		if isAccepted(e) {
			req.SetResult(i, -e, nil)
		} else {
			req.SetResult(i, 0, newError(apierror.Transient))
		}
	}
	return nil
}

func (h *harness) getRequests() [][]int {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(h.requests), slices.Compare)
}

func TestPacksByCountAndBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		sizes := map[int]int{4: maxBytes - 1, 5: 1, 6: 1, 7: maxBytes + 1}
		h := newHarness(t.Context(), t, config{MaxEntries: 3, Linger: time.Hour, GetSize: func(e int) int { return sizes[e] }}, nil)
		h.Add(1, 2, 3, 4, 5, 6, 7, 8)
		time.Sleep(time.Second) // the requests exceed the initial window together
		is.Equal(h.getRequests(), [][]int{{1, 2, 3}, {4, 5}, {6}, {7}})
	})
}

func TestLingerEnds(t *testing.T) {
	for name, c := range map[string]struct {
		action         func(*harness)
		expectedLinger time.Duration
	}{
		"at the configured time": {func(h *harness) { h.Add(2) }, time.Minute},
		"at a shorter time":      {func(h *harness) { h.AddWithLinger(time.Second, 2) }, time.Second},
		"despite a longer time":  {func(h *harness) { h.AddWithLinger(math.MaxInt64, 2) }, time.Minute},
		"at an immediate entry":  {func(h *harness) { h.AddImmediate(2) }, 0},
		"at Flush":               {func(h *harness) { h.Add(2); h.Flush() }, 0},
		"at Close":               {func(h *harness) { h.Add(2); h.Close() }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				is := is.New(t)
				h := newHarness(t.Context(), t, config{Linger: time.Minute}, nil)
				time.Sleep(time.Second)
				startedAt := time.Now()
				h.Add(1)
				c.action(h)
				h.WaitUntilIdle()
				is.Equal(time.Since(startedAt), c.expectedLinger+roundTrip)
				is.Equal(h.getRequests(), [][]int{{1, 2}})
			})
		})
	}
}

func TestOnlyDisableLingerAppliesToLaterEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newHarness(t.Context(), t, config{Linger: time.Hour}, nil)
		h.Flush()
		h.Add(1)
		is.Equal(len(h.getRequests()), 0)
		h.DisableLinger()
		h.Add(2)
		is.Equal(h.getRequests(), [][]int{{1}, {2}})
	})
}

func TestSkipLingerWhenIdleLingersOnlyDuringARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newHarness(t.Context(), t, config{Linger: time.Hour, SkipLingerWhenIdle: true}, nil)
		h.Add(1)
		h.Add(2)
		h.Add(3)
		is.Equal(h.getRequests(), [][]int{{1}})
		time.Sleep(roundTrip)
		is.Equal(h.getRequests(), [][]int{{1}, {2, 3}})
	})
}

func TestBoundsRequestsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newHarness(t.Context(), t, config{MaxEntries: 1, MaxInFlight: 2}, nil)
		h.Add(1, 2, 3, 4, 5)
		is.Equal(len(h.getRequests()), 2)
		h.WaitUntilIdle()
		is.Equal(len(h.results), 5)
	})
}

func TestUnitIsNeverSplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t.Context(), t, config{MaxEntries: 4, Linger: time.Hour}, nil)
		h.Add(1, 2)
		h.AddUnits(time.Hour, []int{3, 4, 5})
		h.Add(6)
		is.New(t).Equal(h.getRequests(), [][]int{{1, 2}, {3, 4, 5, 6}})
	})
}

func TestFailedEntryIsRetriedInABatchWithNewEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newHarness(t.Context(), t, config{Linger: time.Hour}, func(_ context.Context, req *request) error {
			return acceptEntries(req, func(e int) bool { return e != 2 || req.Entries[0] != 1 })
		})
		h.AddImmediate(1, 2)
		h.Add(3)
		h.WaitUntilIdle()
		is.Equal(h.getRequests(), [][]int{{1, 2}, {2, 3}})
		is.Equal(h.results, map[int]error{1: nil, 2: nil, 3: nil})
	})
}

func TestOnlyTheEntryThatInvalidatesARequestFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		rejection := newError(apierror.InvalidRequest)
		h := newHarness(t.Context(), t, config{}, func(_ context.Context, req *request) error {
			if slices.Contains(req.Entries, 4) {
				return rejection
			}
			return acceptEntries(req, func(int) bool { return true })
		})
		h.Add(1, 2, 3, 4, 5)
		h.WaitUntilIdle()
		is.Equal(h.results, map[int]error{1: nil, 2: nil, 3: nil, 4: rejection, 5: nil})
	})
}

func TestOwnerCanEndTheRetriesOfAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		timeout, obsolete := newError(apierror.Transient), errors.New("obsolete")
		h := newHarness(t.Context(), t, config{
			BeforeAttempt: func(e int) error { return map[int]error{1: obsolete}[e] },
			ShouldRetry:   func(_, failureCount int, _ error) bool { return failureCount < 3 },
		}, func(ctx context.Context, _ *request) error {
			<-ctx.Done()
			return timeout
		})
		h.Add(1, 2)
		h.WaitUntilIdle()
		is.Equal(h.getRequests(), [][]int{{2}, {2}, {2}})
		is.Equal(h.results, map[int]error{1: obsolete, 2: timeout})
	})
}

func TestEntryAddedAfterCloseFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t.Context(), t, config{Linger: time.Hour}, nil)
		h.Close()
		h.Add(1)
		h.WaitUntilIdle()
		is.New(t).Equal(h.results, map[int]error{1: batch.ErrClosed})
	})
}

func TestEveryEntryHasOneResultWheneverTheContextEnds(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			random := rand.New(rand.NewPCG(seed, 0))
			stopped := errors.New("stopped")
			ctx, stop := context.WithCancelCause(t.Context())
			h := newHarness(ctx, t, config{MaxInFlight: 3, Linger: time.Hour, Backoff: backoff.Policy{Base: time.Hour, Max: time.Hour}},
				func(_ context.Context, req *request) error {
					return acceptEntries(req, func(e int) bool { return e%7 != 0 })
				})
			var adders sync.WaitGroup
			for e := range 95 {
				delay := time.Duration(random.IntN(100)) * time.Millisecond
				adders.Go(func() { time.Sleep(delay); h.Add(e) })
			}
			time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			stop(stopped)
			startedAt := time.Now()
			adders.Wait()
			h.WaitUntilIdle()
			is.True(time.Since(startedAt) < time.Second) // cancellation ends both linger and backoff
			is.Equal(len(h.results), 95)
			for e, err := range h.results {
				is.True(errors.Is(err, stopped) || err == nil && e%7 != 0)
			}
		})
	}
}

func TestRetriesPrecedeNewEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attemptOrder []int
		h := newHarness(t.Context(), t, config{MaxEntries: 1, MaxInFlight: 1, Backoff: backoff.Policy{Base: time.Millisecond, Max: time.Millisecond}},
			func(_ context.Context, req *request) error {
				attemptOrder = append(attemptOrder, req.Entries[0])
				return acceptEntries(req, func(int) bool { return len(attemptOrder) > 1 })
			})
		h.Add(1, 2, 3, 4)
		h.WaitUntilIdle()
		is.New(t).Equal(attemptOrder, []int{1, 2, 1, 3, 4})
	})
}

func BenchmarkAdd(b *testing.B) {
	semaphore := make(chan struct{}, 1000)
	batcher := batch.New(b.Context(), config{
		Linger: time.Millisecond, MaxEntries: 10,
		Call:   func(_ context.Context, req *request) error { return acceptEntries(req, func(int) bool { return true }) },
		OnDone: func(int, int, error) { <-semaphore },
	})
	defer batcher.Close()
	b.ReportAllocs()
	for b.Loop() {
		semaphore <- struct{}{}
		batcher.Add(1)
	}
}
