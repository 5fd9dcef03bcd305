package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/internal/flowtest"
)

func TestEachSampleRequestGetsItsOwnStatus(t *testing.T) {
	is := is.New(t)
	output, err := demo.CaptureOutput(t.Context(), runExample)
	is.NoErr(err)
	for i, status := range []string{"204 No Content", "204 No Content", "422 Unprocessable Entity", "400 Bad Request"} {
		is.True(strings.Contains(output, status+" for "+sampleBodies[i]+"\n"))
	}
	is.Equal(strings.Count(output, "{m-1 5}"), 1)
	is.Equal(strings.Count(output, "{m-2 7}"), 1)
}

// startHandler runs a pipeline on store. post returns the status of the response to body, and stop drains the pipeline.
func startHandler(t *testing.T, store storeFunc) (post func(body string) int, stop func()) {
	p, submitter := newPipeline(store)
	ctx, cancel := context.WithCancel(t.Context())
	var run sync.WaitGroup
	run.Go(func() { _ = p.Run(ctx) })
	t.Cleanup(run.Wait)
	return func(body string) int {
		recorder := httptest.NewRecorder()
		newHandler(submitter).ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/readings", strings.NewReader(body)))
		return recorder.Code
	}, func() { cancel(); run.Wait() }
}

func TestConcurrentRequestsShareOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		var batchSizes flowtest.SyncList[int]
		post, _ := startHandler(t, func(_ context.Context, batch []reading) error {
			batchSizes.Add(len(batch))
			return nil
		})
		var requests sync.WaitGroup
		for range 50 {
			requests.Go(func() { is.Equal(post(sampleBodies[0]), http.StatusNoContent) })
		}
		requests.Wait()
		is.Equal(batchSizes.All(), []int{50})
	})
}

func TestStatusFollowsOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		post, stop := startHandler(t, func(ctx context.Context, batch []reading) error {
			if batch[0].Meter == "slow" {
				return flowtest.Sleep(ctx, 2*submitTimeout)
			}
			return errors.New("connection refused")
		})
		is.Equal(post(`{"meter": "m-1"}`), http.StatusInternalServerError)
		is.Equal(post(`{"meter": "slow"}`), http.StatusGatewayTimeout)
		is.Equal(post(`{"meter": "`+strings.Repeat("x", maxBodyBytes)+`"}`), http.StatusBadRequest)
		stop()
		is.Equal(post(`{"meter": "m-1"}`), http.StatusServiceUnavailable)
	})
}

// closeNotifier is a listener that calls onClose when the server starts to shut down.
type closeNotifier struct {
	net.Listener
	onClose func()
}

func (l closeNotifier) Close() error {
	l.onClose()
	return l.Listener.Close()
}

func TestShutdownAnswersRequestInProgress(t *testing.T) {
	is := is.New(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	is.NoErr(err)
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	closed, serveResult := make(chan struct{}), make(chan error, 1)
	go func() {
		serveResult <- serveReadings(ctx, closeNotifier{listener, func() { close(closed) }}, func(ctx context.Context, _ []reading) error {
			shutDown()
			<-closed
			return ctx.Err()
		})
	}()
	response, err := http.Post("http://"+listener.Addr().String()+"/readings", "application/json", strings.NewReader(sampleBodies[0]))
	is.NoErr(err)
	is.NoErr(response.Body.Close())
	is.Equal(response.StatusCode, http.StatusNoContent)
	is.NoErr(<-serveResult)
}
