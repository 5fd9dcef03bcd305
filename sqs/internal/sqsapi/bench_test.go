package sqsapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

// BenchmarkCall measures the client's side of a call with ten 1 KB JSON bodies, by replaying the emulator's response.
func BenchmarkCall(b *testing.B) {
	var body strings.Builder
	for i := 0; body.Len() < 1000; i++ {
		fmt.Fprintf(&body, `{"sku":"item-%d","quantity":%d,"price":{"amount":12.5,"currency":"EUR"}},`, i*i*i, i)
	}
	entries := slices.Repeat([]SendEntry{{Body: body.String()}}, MaxBatchEntries)
	receiptHandles := slices.Repeat([]string{strings.Repeat("h", 400)}, MaxBatchEntries)
	for _, transportName := range []string{"direct", "sdk"} {
		server := sqstest.New()
		responseBodies := map[string]string{}
		client := server.Client(func(o *awssqs.Options) {
			emulator := o.HTTPClient
			o.HTTPClient = stubClient(func(request *http.Request) (*http.Response, error) {
				target := request.Header.Get(targetHeader)
				if responseBodies[target] == "" {
					response, err := emulator.Do(request)
					is.New(b).NoErr(err)
					data, _ := io.ReadAll(response.Body)
					responseBodies[target] = string(data)
				}
				// Like net/http, consume the body and report that.
				_, _ = io.Copy(io.Discard, request.Body)
				if trace := httptrace.ContextClientTrace(request.Context()); trace != nil {
					trace.WroteRequest(httptrace.WroteRequestInfo{})
				}
				return newStubResponse(http.StatusOK, responseBodies[target])
			})
		})
		q := newTestQueue(b, transportName, client, server.CreateQueue("q", sqstest.QueueConfig{}).URL())
		runBenchmark := func(name string, call func() error) {
			b.Run(name+"/"+transportName, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := call(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		send := func() error { _, err := q.SendBatch(b.Context(), entries); return err }
		is.New(b).NoErr(send())
		runBenchmark("send", send)
		runBenchmark("receive", func() error {
			messages, err := q.Receive(b.Context(), ReceiveRequest{MaxMessages: MaxBatchEntries})
			for i := range messages {
				receiptHandles[i] = messages[i].ReceiptHandle
			}
			return err
		})
		runBenchmark("delete", func() error { _, err := q.DeleteBatch(b.Context(), receiptHandles); return err })
	}
}
