package sqs_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
)

// bufferingProxy returns a response only after it has read the whole body.
type bufferingProxy struct{ awssqs.HTTPClient }

func (p bufferingProxy) Do(request *http.Request) (*http.Response, error) {
	response, err := p.HTTPClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	buffered := *response
	buffered.Body = io.NopCloser(bytes.NewReader(body))
	return &buffered, nil
}

func TestReceivesShrinkWhenAResponseOutlastsTheVisibilityTimeout(t *testing.T) {
	const bodySize, bytesPerSecond = 128 << 10, 31_250 // as 1 MiB at 2 Mbit/s
	const transferSeconds = float64(bodySize) / bytesPerSecond
	for name, wrap := range map[string]func(awssqs.HTTPClient) awssqs.HTTPClient{
		"direct": func(client awssqs.HTTPClient) awssqs.HTTPClient { return client },
		"client timeout": func(client awssqs.HTTPClient) awssqs.HTTPClient {
			return &http.Client{Timeout: 30 * time.Second, Transport: roundTripperAdapter{client}}
		},
		"buffering proxy": func(client awssqs.HTTPClient) awssqs.HTTPClient { return bufferingProxy{client} },
	} {
		for _, queue := range []string{"q", "q.fifo"} {
			for _, workerCount := range []int{0, 64} {
				t.Run(fmt.Sprint(name, " ", queue, " ", workerCount), func(t *testing.T) {
					runInEnv(t, queue, sqstest.QueueConfig{MaxReceives: 3}, func(env *testEnv) {
						env.client = env.server.Client(func(o *awssqs.Options) { o.HTTPClient = wrap(o.HTTPClient) })
						env.server.SetBandwidth(bytesPerSecond)
						for i := range 30 {
							env.queue.Put(sqstest.Message{Body: strings.Repeat("x", bodySize), GroupID: fmt.Sprint(i)})
						}
						if workerCount == 0 {
							stages.AckSink(stages.Batch(env.addSource(), 10, time.Second), func(context.Context, []sqs.Message) error { return nil })
						} else {
							env.addConsumer(0, workerCount)
						}
						env.assertAtMost("ratio to the transfer time", env.runUntilEmpty().Seconds()/(30*transferSeconds), 1.5)
						env.Equal(env.queue.Stats().Deleted, 30)
					})
				})
			}
		}
	}
}
