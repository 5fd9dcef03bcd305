package inspect_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/inspect"
)

var specialNames = []string{
	`<img src=x onerror="document.title=1">`, "</script>", `"] --> x["`, "a\nb\tc", "\x1b[2J", "\u202eevil", "\xff",
	"`**bold**`", "%%{init:{}}%%", "direction LR", "fa:fa-car $$x$$", "#quot; &amp;", "end", "__proto__", "заказы 注文",
}

func requestPath(h http.Handler, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func getProbeStatuses(h http.Handler) [2]int {
	return [2]int{requestPath(h, "/livez").Code, requestPath(h, "/readyz").Code}
}

func runSlowJob(context.Context, int) error { time.Sleep(10 * time.Second); return nil }

func newNamedPipeline(name string) *stream.Pipeline {
	p := stream.New(stream.Name(name))
	stages.AckSink(stream.FromSlice(p, []int{1}, stream.Name(name)), runSlowJob)
	return p
}

func TestTroubleAndDrainFailReadinessButNotLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		server := sqstest.New()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{})
		p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)))
		source := sqs.Source(p, server.Client(), "orders", sqs.Stage(stream.Name("orders")))
		stages.AckSink(source, func(ctx context.Context, _ sqs.Message) error { return runSlowJob(ctx, 0) })
		h := inspect.Handler(p)
		is.Equal(getProbeStatuses(h), [2]int{200, 503})

		ctx, drain := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- p.Run(ctx) }()
		synctest.Wait()
		is.Equal(getProbeStatuses(h), [2]int{200, 200})

		server.SetFault(func(sqstest.Call) sqstest.Fault { return sqstest.Fault{Code: "InternalError"} })
		time.Sleep(2 * time.Minute)
		is.Equal(getProbeStatuses(h), [2]int{200, 503})
		body := requestPath(h, "/readyz").Body.String()
		is.True(strings.HasPrefix(body, "pipeline 1: running\n  health: failing. Processing fails at orders.\n  failing in orders: "))
		is.True(strings.Contains(body, "InternalError"))
		server.SetFault(nil)
		time.Sleep(2 * time.Minute)
		is.Equal(getProbeStatuses(h), [2]int{200, 200})

		queue.Send("delays the drain")
		synctest.Wait()
		drain()
		synctest.Wait()
		is.Equal(getProbeStatuses(h), [2]int{200, 503})
		is.NoErr(<-done)
	})
}

func TestFailedPipelineFailsLivenessOnceOthersHaveDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		failed, other := stream.New(stream.Logger(slog.New(slog.DiscardHandler))), newNamedPipeline("other")
		stages.AckSink(stream.FromSlice(failed, []int{1}), func(context.Context, int) error { return errors.New("disk full") })
		h := inspect.Handler(failed, other)
		ctx, drain := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- other.Run(ctx) }()
		is.True(failed.Run(ctx) != nil)
		synctest.Wait()
		is.Equal(getProbeStatuses(h), [2]int{503, 503})
		is.True(strings.Contains(requestPath(h, "/livez").Body.String(), "disk full"))
		drain()
		synctest.Wait()
		is.Equal(getProbeStatuses(h), [2]int{200, 503})
		is.NoErr(<-done)
		is.Equal(getProbeStatuses(h), [2]int{503, 503})
	})
}

func TestEveryViewMarksTheBottleneck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		p := newNamedPipeline("jobs")
		done := make(chan error)
		go func() { done <- p.Run(t.Context()) }()
		time.Sleep(5 * time.Second)
		h := inspect.Handler(p)
		var snapshots []stream.Snapshot
		is.NoErr(json.Unmarshal(requestPath(h, "/snapshot.json").Body.Bytes(), &snapshots))
		is.Equal(snapshots[0].Bottleneck, "AckSink")
		is.True(strings.Contains(requestPath(h, "/stages.txt").Body.String(), "bottleneck: AckSink"))
		is.True(strings.Contains(requestPath(h, "/graph.mmd").Body.String(), "style p0s1 "))
		is.NoErr(<-done)
		is.Equal(getProbeStatuses(h), [2]int{200, 503}) // a pipeline that finished without an error is live
	})
}

func TestHandlerWorksUnderAnyPrefix(t *testing.T) {
	is := is.New(t)
	h, mux := inspect.Handler(newNamedPipeline("a")), http.NewServeMux()
	mux.Handle("/a/b/", h)
	mux.Handle("/c/", http.StripPrefix("/c/", h))
	for _, prefix := range []string{"/a/b/", "/c/"} {
		is.Equal(requestPath(mux, prefix).Header().Get("Content-Type"), "text/html; charset=utf-8")
		is.Equal(requestPath(mux, prefix+"livez").Code, 200)
		is.Equal(requestPath(mux, prefix+"livenes").Code, 404) // a mistyped probe must not pass
	}
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", nil))
	is.Equal(response.Code, 405)
}

func TestPagePolicyAllowsOnlyItsOwnScriptAndStyle(t *testing.T) {
	is := is.New(t)
	response := requestPath(inspect.Handler(newNamedPipeline(specialNames[0])), "/")
	is.Equal(response.Body.String(), requestPath(inspect.Handler(), "/").Body.String()) // no name is in the markup
	policy := response.Header().Get("Content-Security-Policy")
	is.True(strings.HasPrefix(policy, "default-src 'none';") && !strings.Contains(policy, "unsafe"))
	for _, tag := range []string{"script", "style"} {
		source := regexp.MustCompile("(?s)<" + tag + ">(.*?)</" + tag + ">").FindStringSubmatch(response.Body.String())[1]
		sum := sha256.Sum256([]byte(strings.ReplaceAll(source, "\r\n", "\n")))
		is.True(strings.Contains(policy, tag+"-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'"))
	}
}

func TestNamesStayText(t *testing.T) {
	node := regexp.MustCompile(`(?m)^    p0s0\["((?:[\pL\pN ]|#\d+;)+)<br>FromSlice"\]$`)
	for _, name := range specialNames {
		is := is.New(t)
		text := inspect.Text(newNamedPipeline(name))
		is.Equal(strings.Count(text, "\n"), 4)
		is.True(!strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }))

		chart := strings.ReplaceAll(inspect.Mermaid(newNamedPipeline(name)), "=", "#61;")
		is.Equal(strings.Count(chart, "\n"), 6)
		is.True(!strings.Contains(chart, "direction "))
		displayed := html.UnescapeString(strings.ReplaceAll(node.FindStringSubmatch(chart)[1], "#", "&#"))
		is.True(displayed == name || displayed == strconv.Quote(name))
	}
}
