package sqs_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

// acceptingClient confirms any batch without reading it, so that a benchmark measures only the client.
type acceptingClient struct{}

func (acceptingClient) Do(*http.Request) (*http.Response, error) {
	const responseBody = `{"Successful":[{"Id":"0"},{"Id":"1"},{"Id":"2"},{"Id":"3"},{"Id":"4"},{"Id":"5"},{"Id":"6"},{"Id":"7"},{"Id":"8"},{"Id":"9"}]}`
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(responseBody))}, nil
}

func BenchmarkProducer(b *testing.B) {
	client := sqstest.New().Client(func(o *awssqs.Options) { o.HTTPClient = acceptingClient{} })
	message := sqs.Outgoing{Body: strings.Repeat("x", 1000)}
	runBenchmark := func(name string, send func(*testing.B, *sqs.Producer)) {
		b.Run(name, func(b *testing.B) {
			is := is.New(b)
			p, err := sqs.NewProducer(client, "http://sqs.invalid/1/q")
			is.NoErr(err)
			b.ReportAllocs()
			send(b, p)
			is.NoErr(p.Close(b.Context()))
			is.Equal(p.Stats().Sent, int64(b.N))
			b.ReportMetric(float64(p.Stats().Requests)/float64(b.N), "requests/op")
		})
	}
	runBenchmark("Send", func(b *testing.B, p *sqs.Producer) {
		b.SetParallelism(128)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				_, _ = p.Send(b.Context(), message) // a failure shows in the count
			}
		})
	})
	runBenchmark("SendAsync", func(b *testing.B, p *sqs.Producer) {
		for range b.N {
			_ = p.SendAsync(b.Context(), message, nil)
		}
	})
}
