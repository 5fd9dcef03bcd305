package congestion_test

import (
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/congestion"
)

const requestSize = 16 << 10

// transferWindow fills w with at most 4,096 requests, completes them over a shared link, and returns the duration.
func transferWindow(w *congestion.Window, bytesPerSecond int, latency time.Duration) time.Duration {
	requestCount := 0
	for ; w.HasCapacity() && requestCount < 4096; requestCount++ {
		w.Acquire(requestSize)
	}
	elapsed := latency + time.Duration(requestCount*requestSize)*time.Second/time.Duration(bytesPerSecond)
	for range requestCount {
		w.RecordSuccess(requestSize, elapsed)
	}
	return elapsed
}

func TestWindowConvergesToTheThroughput(t *testing.T) {
	var w congestion.Window
	for _, bytesPerSecond := range []int{1_250_000, 100_000, 20_000_000, 500_000} {
		var elapsed time.Duration
		for range 8 {
			elapsed = transferWindow(&w, bytesPerSecond, 20*time.Millisecond)
		}
		if elapsed < 1500*time.Millisecond || elapsed > 4*time.Second {
			t.Errorf("at %d bytes a second a window takes %v, expected 1.5 s to 4 s", bytesPerSecond, elapsed)
		}
	}
}

func TestWindowDoesNotGrowWhileItIsUnused(t *testing.T) {
	var w congestion.Window
	initialLimit := w.GetLimit()
	for range 1000 {
		w.Acquire(requestSize)
		w.RecordSuccess(requestSize, time.Millisecond)
	}
	is.New(t).Equal(w.GetLimit(), initialLimit)
}

func TestTimeoutShrinksTheWindowAndExtendsTheNextDeadline(t *testing.T) {
	is := is.New(t)
	var w congestion.Window
	initialLimit := w.GetLimit()
	is.Equal(w.Acquire(initialLimit), 2*time.Second)
	is.True(!w.HasCapacity())
	w.RecordTimeout(initialLimit)
	is.True(w.HasCapacity())
	is.Equal(w.Acquire(1<<20), 32*time.Second)
	w.Release(1 << 20)
	is.Equal(w.GetLimit(), 64<<10)

	transferWindow(&w, 1<<30, 20*time.Millisecond)
	is.Equal(w.GetLimit(), initialLimit) // one fast round trip restores the limit
}
