package sqslambda_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
)

// modeVariable makes the test binary a Lambda function. lambda.Start never returns, so it needs a process of its own.
const modeVariable = "SLUICE_TEST_LAMBDA_MODE"

func TestMain(m *testing.M) {
	switch os.Getenv(modeVariable) {
	case "default":
		lambda.Start(sqslambda.NewHandler(buildSink(handleInFunction)))
	case "report":
		lambda.Start(sqslambda.NewHandler(buildSink(handleInFunction), sqslambda.ReportBatchItemFailures()))
	}
	m.Run()
}

func handleInFunction(ctx context.Context, m sqs.Message) error {
	if invocation, ok := lambdacontext.FromContext(ctx); !ok || invocation.AwsRequestID == "" {
		return errors.New("the callback's context lacks the invocation's values")
	}
	switch {
	case m.Body == "hangs":
		select {}
	case strings.HasSuffix(m.Body, "!"):
		return errHandler
	}
	return nil
}

// runtimeAPI stands in for Lambda's runtime API, and has one function process as its client.
type runtimeAPI struct {
	t        *testing.T
	requests chan runtimeRequest
	results  chan runtimeResult
	exited   chan struct{}
}

type runtimeRequest struct {
	timeout time.Duration
	event   events.SQSEvent
}

// runtimeResult is what the function has posted. Its kind is "response" or "error".
type runtimeResult struct{ kind, body string }

func startFunction(t *testing.T, mode string) *runtimeAPI {
	is := is.New(t)
	api := &runtimeAPI{t: t, requests: make(chan runtimeRequest, 1), results: make(chan runtimeResult, 1), exited: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /2018-06-01/runtime/invocation/next", api.serveNext)
	mux.HandleFunc("POST /2018-06-01/runtime/invocation/{id}/{kind}", api.serveResult)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	executable, err := os.Executable()
	is.NoErr(err)
	cmd := exec.CommandContext(t.Context(), executable)
	cmd.Env = []string{modeVariable + "=" + mode, "AWS_LAMBDA_RUNTIME_API=" + server.Listener.Addr().String(), "AWS_EC2_METADATA_DISABLED=true"}
	cmd.Stderr = t.Output()
	is.NoErr(cmd.Start())
	go func() {
		defer close(api.exited)
		_ = cmd.Wait() // the end of the test kills it
	}()
	t.Cleanup(func() { <-api.exited })
	return api
}

func (api *runtimeAPI) serveNext(w http.ResponseWriter, r *http.Request) {
	select {
	case request := <-api.requests:
		w.Header().Set("Lambda-Runtime-Aws-Request-Id", "request-id")
		w.Header().Set("Lambda-Runtime-Deadline-Ms", strconv.FormatInt(time.Now().Add(request.timeout).UnixMilli(), 10))
		if err := json.NewEncoder(w).Encode(request.event); err != nil {
			api.t.Error(err)
		}
	case <-r.Context().Done():
	}
}

func (api *runtimeAPI) serveResult(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		api.t.Error(err)
	}
	api.results <- runtimeResult{r.PathValue("kind"), string(body)}
	w.WriteHeader(http.StatusAccepted)
}

func (api *runtimeAPI) invokeFunction(timeout time.Duration, event events.SQSEvent) (result runtimeResult) {
	api.requests <- runtimeRequest{timeout, event}
	select {
	case result = <-api.results:
	case <-api.exited:
		api.t.Fatal("the function's process has exited")
	}
	return result
}

func newListResult(ids ...string) runtimeResult {
	var items []string
	for _, id := range ids {
		items = append(items, fmt.Sprintf(`{"itemIdentifier":%q}`, id))
	}
	return runtimeResult{"response", `{"batchItemFailures":[` + strings.Join(items, ",") + `]}`}
}

func TestRuntimeLoopPostsAFunctionErrorByDefault(t *testing.T) {
	is, api := is.New(t), startFunction(t, "default")
	result := api.invokeFunction(time.Minute, newEvent(standardARN, "a", "b!"))
	is.Equal(result.kind, "error")
	is.True(strings.Contains(result.body, "1 of 2 messages are not done"))
	is.Equal(api.invokeFunction(time.Minute, newEvent(standardARN, "a", "b")), newListResult())
}

func TestRuntimeLoopPostsTheList(t *testing.T) {
	is, api := is.New(t), startFunction(t, "report")
	is.Equal(api.invokeFunction(time.Minute, newEvent(fifoARN, "a1", "a2!", "b1", "a3", "b2")), newListResult("a2!", "a3"))
	is.Equal(api.invokeFunction(500*time.Millisecond, newEvent(standardARN, "hangs", "waits")), newListResult("hangs", "waits"))

	ids := make([]string, 10_000) // in the same process, which still has the abandoned callback
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	ids[9_999] = "last!"
	is.Equal(api.invokeFunction(time.Minute, newEvent(standardARN, ids...)), newListResult("last!"))
}
