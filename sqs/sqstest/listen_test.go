package sqstest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestListenerReusesConnectionsAndClosesThemOnFaults(t *testing.T) {
	for _, listen := range []func(*sqstest.Server) (*sqstest.Listener, error){(*sqstest.Server).Listen, (*sqstest.Server).ListenTLS} {
		f := newFixture(t, "q", queueConfig{})
		listener, err := listen(f.server)
		f.NoErr(err)
		t.Cleanup(listener.Close)
		f.client = listener.Client(disableRetries)
		f.Equal(strings.HasPrefix(listener.URL, "https:"), listener.CertPEM != nil)

		f.NoErr(f.sendMessage(awssqs.SendMessageInput{MessageBody: new("a")}))
		f.Equal(listener.Connections(), 1)
		f.NoErr(f.deleteMessage(f.receiveMessages(1)[0]))
		f.Equal(getErrorCode(f.sendMessage(awssqs.SendMessageInput{MessageBody: new("")})), "MissingParameter")

		f.injectFault(sqstest.Fault{DropResponse: true})
		f.True(f.sendMessage(awssqs.SendMessageInput{MessageBody: new("b")}) != nil)
		f.Equal(f.queue.Stats().Sent, 2)
	}
}

func TestCloseEndsCallsInProgress(t *testing.T) {
	for _, fault := range []sqstest.Fault{{}, {Hang: true}, {Empty: true, HalfBody: true}} {
		f := newFixture(t, "q", queueConfig{})
		listener, err := f.server.Listen()
		f.NoErr(err)
		f.client = listener.Client(disableRetries)
		arrived, ended := make(chan struct{}), make(chan error)
		f.server.SetFault(func(sqstest.Call) sqstest.Fault {
			close(arrived)
			return fault
		})
		go func() {
			_, err := f.tryReceive(awssqs.ReceiveMessageInput{WaitTimeSeconds: 20})
			ended <- err
		}()
		<-arrived
		listener.Close()
		f.True(<-ended != nil)
	}
}

func postAction(server *sqstest.Server, action string, body []byte) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/", bytes.NewReader(body))
	request.Header.Set("X-Amz-Target", "AmazonSQS."+action)
	response := httptest.NewRecorder()
	server.ServeHTTP(response, request)
	return response
}

func TestOversizedRequestIsRejected(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.Equal(postAction(f.server, "SendMessage", make([]byte, 8<<20+1)).Code, http.StatusRequestEntityTooLarge)
}

func FuzzBodyIsStoredAsEncodingJSONReadsIt(fuzzer *testing.F) {
	for _, seed := range []string{
		`plain`, `a\"b\\\n\r\t`, `\u00e9\/`, "é😀", "\xff", "\uffff", "a\nb", `\b`, `\x`, `cut\`, `,\"MessageBody\":\"x`,
	} {
		fuzzer.Add(seed)
	}
	fuzzer.Fuzz(func(t *testing.T, literal string) {
		f := newFixture(t, "q", queueConfig{})
		var expected string
		malformed := json.Unmarshal([]byte(`"`+literal+`"`), &expected) != nil
		if malformed && strings.Contains(literal, `"`) || len(literal) > 1<<16 {
			t.Skip("not one string of a legal size")
		}
		forbidden := expected == "" || strings.ContainsFunc(expected, func(c rune) bool {
			return c < ' ' && !strings.ContainsRune("\t\n\r", c) || c == 0xfffe || c == 0xffff
		})
		response := postAction(f.server, "SendMessage", []byte(`{"QueueUrl":"`+f.queue.URL()+`","MessageBody":"`+literal+`"}`))
		f.Equal(response.Code != http.StatusOK, malformed || forbidden)
		if response.Code == http.StatusOK {
			f.Equal(f.queue.Messages()[0].Body, expected)
			f.Equal(joinBodies(f.receiveMessages(1)), expected)
		}
	})
}

func FuzzAnyRequestGetsAWellFormedResponse(fuzzer *testing.F) {
	const standardPrefix, fifo = `{"QueueUrl":"/123456789012/q",`, `{"QueueUrl":"/123456789012/q.fifo",`
	const handle = `"ReceiptHandle":"AQEBAAAAAAAAAAEAAAAAAAAAAQAAAAAAAAAB"`
	for _, seed := range [][2]string{
		{"SendMessage", standardPrefix + `"MessageBody":"\ud83d\ude00\ud800","MessageAttributes":{"k":{"DataType":"Number","StringValue":"01.0"}}}`},
		{"SendMessageBatch", fifo + `"Entries":[null,{"Id":"a","MessageBody":"x","MessageGroupId":"g","MessageDeduplicationId":"d"}]}`},
		{"ReceiveMessage", fifo + `"WaitTimeSeconds":20,"VisibilityTimeout":0,"AttributeNames":["All"],"ReceiveRequestAttemptId":"a"}`},
		{"DeleteMessageBatch", standardPrefix + `"Entries":[{"Id":"a",` + handle + `},{"Id":"b"}]}`},
		{"ChangeMessageVisibility", standardPrefix + handle + `,"VisibilityTimeout":0}`},
		{"CreateQueue", `{"QueueName":"a","Attributes":{"DelaySeconds":"5"}}`},
		{"SetQueueAttributes", standardPrefix + `"Attributes":{"RedrivePolicy":"{\"maxReceiveCount\":\"1\"}"}}`},
		{"GetQueueAttributes", standardPrefix + `"AttributeNames":["All"]}`},
		{"GetQueueUrl", `null`},
		{"PurgeQueue", `{"QueueUrl":"q"}`},
		{"DeleteQueue", `[`},
		{"TagQueue", `{}`},
	} {
		fuzzer.Add(seed[0], []byte(seed[1]))
	}
	fuzzer.Fuzz(func(t *testing.T, action string, body []byte) {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, "q", queueConfig{})
			f.queue.Send("a", "b")
			postAction(f.server, "ReceiveMessage", []byte(standardPrefix+`"MaxNumberOfMessages":1}`))
			f.server.CreateQueue("q.fifo", queueConfig{}).Send("a")
			f.injectFault(sqstest.Fault{})
			for range 2 {
				response := postAction(f.server, action, body)
				f.True(json.Valid(response.Body.Bytes()))
				f.Equal(response.Code == http.StatusOK, response.Header().Get("X-Amzn-Query-Error") == "")
				stats := f.queue.Stats()
				f.Equal(stats.Visible+stats.InFlight+stats.Delayed, len(f.queue.Messages()))
			}
		})
	})
}
