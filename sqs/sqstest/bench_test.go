package sqstest_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

var kilobyteBody = "{" + strings.Repeat(`"field":"0123456789abcdefghijk",`, 31) + `"last":"0123456789abcdefghijk"}`

// A directClient calls the handler without the SDK, so that only the emulator is timed.
type directClient struct {
	bytes.Buffer
	header http.Header
	server *sqstest.Server
}

func (w *directClient) Header() http.Header { return w.header }
func (w *directClient) WriteHeader(int)     {}

func (w *directClient) callAction(b *testing.B, action string, body []byte) []byte {
	request, _ := http.NewRequestWithContext(b.Context(), http.MethodPost, "/", bytes.NewReader(body))
	request.Header["X-Amz-Target"] = []string{"AmazonSQS." + action}
	w.Reset()
	w.server.ServeHTTP(w, request)
	return w.Bytes()
}

// createBacklog creates a queue with a backlog of 1 KB messages over 1,000 groups.
func createBacklog(name string, backlog int) (*sqstest.Server, *sqstest.Queue) {
	server := sqstest.New()
	server.SetHistory(false)
	q := server.CreateQueue(name, queueConfig{})
	for i := range backlog {
		q.Put(sqstest.Message{Body: kilobyteBody, GroupID: strconv.Itoa(i % 1000)})
	}
	return server, q
}

// measureBatches times b.N batches of ten, and checks with count that they all took effect.
func measureBatches(b *testing.B, batch func(), count func() int) {
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		batch()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(10*b.N), "ns/msg")
	if actual := count(); actual != 10*b.N {
		b.Fatalf("%d messages, expected %d", actual, 10*b.N)
	}
}

func BenchmarkReceiveAndDelete(b *testing.B) {
	for _, name := range []string{"standard", "q.fifo"} {
		b.Run(name+"/emulator", func(b *testing.B) {
			server, q := createBacklog(name, 10*b.N)
			w := &directClient{header: http.Header{}, server: server}
			receive := fmt.Appendf(nil, `{"QueueUrl":%q,"MaxNumberOfMessages":10,"MessageSystemAttributeNames":["All"]}`, q.URL())
			var deleteRequest []byte
			measureBatches(b, func() {
				rest := w.callAction(b, "ReceiveMessage", receive)
				deleteRequest = fmt.Appendf(deleteRequest[:0], `{"QueueUrl":%q,"Entries":[`, q.URL())
				for i := range byte(10) {
					rest = rest[len(kilobyteBody):]
					rest = rest[max(0, bytes.Index(rest, []byte("ReceiptHandle"))):]
					deleteRequest = append(append(deleteRequest, `{"Id":"`...), '0'+i, '"', ',', '"')
					deleteRequest = append(append(deleteRequest, rest[:bytes.IndexByte(rest, ',')]...), "},"...)
				}
				w.callAction(b, "DeleteMessageBatch", append(deleteRequest[:len(deleteRequest)-1], "]}"...))
			}, func() int { return q.Stats().Deleted })
		})
		b.Run(name+"/with the SDK", func(b *testing.B) {
			server, q := createBacklog(name, 10*b.N)
			client := server.Client()
			input := &awssqs.ReceiveMessageInput{
				QueueUrl: new(q.URL()), MaxNumberOfMessages: 10, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
			}
			measureBatches(b, func() {
				if output, err := client.ReceiveMessage(b.Context(), input); err == nil {
					_, _ = client.DeleteMessageBatch(b.Context(), buildDeleteInput(input.QueueUrl, output.Messages))
				}
			}, func() int { return q.Stats().Deleted })
		})
	}
}

func BenchmarkSend(b *testing.B) {
	// Replacing the server periodically keeps the heap size constant. A growing heap would measure page faults.
	measureSends := func(b *testing.B, sender func(*sqstest.Server, *sqstest.Queue) func()) {
		server, q := createBacklog("q", 0)
		send, batches, sent := sender(server, q), 0, 0
		measureBatches(b, func() {
			if batches++; batches%500 == 0 {
				sent += q.Stats().Sent
				server, q = createBacklog("q", 0)
				send = sender(server, q)
			}
			send()
		}, func() int { return sent + q.Stats().Sent })
	}
	b.Run("emulator", func(b *testing.B) {
		measureSends(b, func(server *sqstest.Server, q *sqstest.Queue) func() {
			w, entries := &directClient{header: http.Header{}, server: server}, make([]string, 10)
			for i := range entries {
				entries[i] = fmt.Sprintf(`{"Id":"%d","MessageBody":%q}`, i, kilobyteBody)
			}
			request := fmt.Appendf(nil, `{"QueueUrl":%q,"Entries":[%s]}`, q.URL(), strings.Join(entries, ","))
			return func() { w.callAction(b, "SendMessageBatch", request) }
		})
	})
	b.Run("with the SDK", func(b *testing.B) {
		measureSends(b, func(server *sqstest.Server, q *sqstest.Queue) func() {
			client, input := server.Client(), &awssqs.SendMessageBatchInput{QueueUrl: new(q.URL())}
			for i := range 10 {
				input.Entries = append(input.Entries, sendEntry{Id: new(strconv.Itoa(i)), MessageBody: &kilobyteBody})
			}
			return func() { _, _ = client.SendMessageBatch(b.Context(), input) }
		})
	})
}

func BenchmarkSetup(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		server := sqstest.New()
		server.CreateQueue("q", queueConfig{})
		server.Client()
	}
}
