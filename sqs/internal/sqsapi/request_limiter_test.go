package sqsapi

import (
	"context"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

func isAlwaysIdle() bool { return true }
func isNeverIdle() bool  { return false }

// keepReleaseRateHigh makes it seem that other requests keep ending, though none gives up its connection.
func keepReleaseRateHigh(l *requestLimiter) *requestLimiter {
	for i := range l.releaseTimes {
		l.releaseTimes[i] = time.Now().Add(time.Hour)
	}
	return l
}

func measureAcquire(ctx context.Context, l *requestLimiter) time.Duration {
	start := time.Now()
	l.acquire(ctx)
	return time.Since(start)
}

func TestRequestsWaitOnlyWhileManyOthersEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		l := &requestLimiter{isCPUIdle: isNeverIdle}
		for range 100 { // long polls
			is.Equal(measureAcquire(t.Context(), l), time.Duration(0))
		}
		for range minReleaseCount {
			l.release()
			is.Equal(measureAcquire(t.Context(), l), time.Duration(0))
		}
		is.Equal(measureAcquire(t.Context(), l), releaseWindow)
	})
}

func TestLimitRisesOnlyAfterConsecutiveIdleSamples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		l := keepReleaseRateHigh(&requestLimiter{isCPUIdle: isAlwaysIdle})
		is.Equal(measureAcquire(t.Context(), l), minIdleSampleCount*cpuSampleInterval)

		sampleCount := 0
		l = keepReleaseRateHigh(&requestLimiter{isCPUIdle: func() bool { sampleCount++; return sampleCount%minIdleSampleCount != 0 }})
		is.Equal(measureAcquire(t.Context(), l), maxRequestDelay)
		l.release()
		is.Equal(measureAcquire(t.Context(), l), time.Duration(0)) // the limit has stayed
	})
}

func TestWaitEndsWithoutASample(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		l := keepReleaseRateHigh(&requestLimiter{isCPUIdle: func() bool { <-t.Context().Done(); return false }})
		is.Equal(measureAcquire(t.Context(), l), maxRequestDelay)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		is.Equal(measureAcquire(ctx, l), 5*time.Millisecond)
		is.Equal(l.countWaiting(), 0)
	})
}

func TestOneIdleSampleAdmitsABoundedNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := keepReleaseRateHigh(&requestLimiter{isCPUIdle: isAlwaysIdle})
		var requests sync.WaitGroup
		for range increasePerCore*runtime.GOMAXPROCS(0) + 5 {
			requests.Go(func() { l.acquire(t.Context()) })
		}
		time.Sleep(minIdleSampleCount*cpuSampleInterval + cpuSampleInterval/2)
		is.New(t).Equal(l.countWaiting(), 5)
		requests.Wait()
	})
}

func TestSaturatedProcessServesRequestsInOrderWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		l := keepReleaseRateHigh(&requestLimiter{isCPUIdle: isNeverIdle})
		admitted := make(chan int)
		for index := range 50 {
			go func() { l.acquire(t.Context()); admitted <- index }()
			synctest.Wait()
		}
		for index := range 50 {
			is.Equal(l.countWaiting(), 50-index)
			l.release()
			is.Equal(<-admitted, index)
		}
	})
}

func TestVisibilityChangeNeverWaitsForTheLimiter(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			pool := &connectionPool{
				Client:  &http.Client{Transport: stubClient(func(*http.Request) (*http.Response, error) { return newStubResponse(http.StatusOK, "{}") })},
				limiter: keepReleaseRateHigh(&requestLimiter{isCPUIdle: isNeverIdle}),
			}
			q, start := newTestQueue(t, transportName, newStubSQSClient(pool.Do), testURL), time.Now()
			_, err := q.ChangeVisibilityBatch(t.Context(), []VisibilityEntry{{ReceiptHandle: "h"}})
			is.NoErr(err)
			is.Equal(time.Since(start), time.Duration(0))
			_, err = q.DeleteBatch(t.Context(), []string{"h"})
			is.NoErr(err)
			is.Equal(time.Since(start), maxRequestDelay)
		})
	})
}

func TestEveryCallReleasesItsRequest(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		is := is.New(t)
		server := sqstest.New()
		listener, err := server.Listen()
		is.NoErr(err)
		defer listener.Close()
		url := server.CreateQueue("q", sqstest.QueueConfig{}).URL()
		client := listener.Client()
		q, missing := newTestQueue(t, transportName, client, url), newTestQueue(t, transportName, client, url+"-missing")

		limiter := q.http.client.(*connectionPool).limiter
		limiter.freeCount = 10

		_, err = q.SendBatch(t.Context(), []SendEntry{{Body: "a"}, {Body: "b"}})
		is.NoErr(err)
		_, err = q.Receive(t.Context(), ReceiveRequest{MaxMessages: 1})
		is.NoErr(err)
		_, err = q.GetAttributes(t.Context())
		is.NoErr(err)
		_, err = missing.Receive(t.Context(), ReceiveRequest{})
		is.Equal(GetKind(err), QueueNotFound)
		var isRejected atomic.Bool
		_, err = q.Receive(t.Context(), ReceiveRequest{BeforeRead: func(context.Context, int64) error { isRejected.Store(true); return errMalformedResponse }})
		is.True(err != nil && isRejected.Load())
		listener.Close()
		_, err = q.Receive(t.Context(), ReceiveRequest{})
		is.Equal(GetOrigin(err), OriginTransport)

		is.Equal(limiter.freeCount, 10)
	})
}
