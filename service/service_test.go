package service_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/service"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var errSecret = errors.New("the password hunter2 was rejected")

// logRecorder keeps the service's log, and sends each URL in it to urls.
type logRecorder struct {
	mu   sync.Mutex
	text string
	urls chan string
}

func (r *logRecorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text += string(line)
	if _, url, hasURL := strings.Cut(string(line), " url="); hasURL {
		r.urls <- strings.TrimSpace(url)
	}
	return len(line), nil
}

func (r *logRecorder) contains(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(r.text, text)
}

func newLoopbackConfig() (service.Config, *logRecorder) {
	recorder := &logRecorder{urls: make(chan string, 2)}
	return service.Config{Address: "127.0.0.1:0", PageAddress: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(recorder, nil))}, recorder
}

func newPipeline(name string, values <-chan int, consume func(context.Context, int) error, opts ...stream.Option) *stream.Pipeline {
	p := stream.New(stream.Name(name), stream.Logger(slog.New(slog.DiscardHandler)))
	stages.AckSink(stream.FromChan(p, values, opts...), consume)
	return p
}

func fetchURL(t *testing.T, url, host string) (status int, body string) {
	is := is.New(t)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	is.NoErr(err)
	request.Host = host
	response, err := http.DefaultClient.Do(request)
	is.NoErr(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	is.NoErr(err)
	return response.StatusCode, string(text)
}

func TestOnlyThePageAddressShowsErrorsAndProbesOutlastTheDrain(t *testing.T) {
	is := is.New(t)
	config, recorder := newLoopbackConfig()
	config.Metrics = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "up 1") })
	values, started, finish := make(chan int, 2), make(chan context.Context), make(chan struct{})
	p := newPipeline("billing", values, func(ctx context.Context, v int) error {
		if v == 0 {
			return errSecret
		}
		started <- ctx
		<-finish
		return nil
	}, stream.BestEffort())
	ctx, drain := context.WithCancel(t.Context())
	exitCode := make(chan int)
	go func() { exitCode <- service.Run(ctx, config, p) }()
	readinessURL, pageURL := <-recorder.urls, <-recorder.urls
	probeURL := strings.TrimSuffix(readinessURL, "readyz")
	values <- 0
	values <- 1
	callbackCtx := <-started

	status, body := fetchURL(t, readinessURL, "10.0.0.7")
	is.Equal(status, 200)
	is.Equal(body, "billing: some_errors. Some items fail at AckSink.\n")
	_, body = fetchURL(t, probeURL+"metrics", "billing.internal")
	is.Equal(body, "up 1")
	for _, path := range []string{"", "snapshot.json", "stages.txt", "graph.mmd"} {
		status, _ = fetchURL(t, probeURL+path, "")
		is.Equal(status, 404)
		status, _ = fetchURL(t, pageURL+path, "localhost:8081")
		is.Equal(status, 200)
		status, _ = fetchURL(t, pageURL+path, "website.invalid")
		is.Equal(status, 403)
	}
	_, body = fetchURL(t, pageURL+"readyz", "")
	is.True(strings.Contains(body, errSecret.Error()))

	drain()
	for status = 200; status == 200; {
		status, _ = fetchURL(t, probeURL+"readyz", "")
	}
	status, _ = fetchURL(t, probeURL+"livez", "")
	is.Equal(status, 200)
	is.NoErr(callbackCtx.Err())
	close(finish)
	is.Equal(<-exitCode, 0)
}

func TestFailedPipelineDrainsTheOthers(t *testing.T) {
	is := is.New(t)
	config, recorder := newLoopbackConfig()
	values := make(chan int, 1)
	values <- 1
	fail := func(context.Context, int) error { return errSecret }
	idle := newPipeline("idle", make(chan int), fail)
	is.Equal(service.Run(t.Context(), config, idle, newPipeline("billing", values, fail)), 1)
	is.True(recorder.contains("pipeline billing: ") && recorder.contains(errSecret.Error()) && !recorder.contains("pipeline idle"))
	is.Equal(idle.Snapshot().State, stream.Stopped)
}

func TestUnusableAddressStartsNoPipeline(t *testing.T) {
	is := is.New(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	is.NoErr(err)
	defer listener.Close()
	config, recorder := newLoopbackConfig()
	config.PageAddress = listener.Addr().String()
	p := newPipeline("billing", make(chan int), nil)
	is.Equal(service.Run(t.Context(), config, p), 1)
	is.True(recorder.contains("Config.PageAddress is "))
	is.Equal(p.Snapshot().State, stream.Built)
}

func TestMissingPipelineIsAnError(t *testing.T) {
	is := is.New(t)
	config, recorder := newLoopbackConfig()
	is.Equal([]int{service.Run(t.Context(), config), service.Run(t.Context(), config, nil)}, []int{1, 1})
	is.True(recorder.contains("at least one pipeline"))
}
