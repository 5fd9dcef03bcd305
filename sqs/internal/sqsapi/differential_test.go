package sqsapi

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"uuid"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs/sqstest"
)

// The differential tests run one seeded sequence of calls through each transport, and compare the transcripts.

var clientVariants = []func(*awssqs.Options){
	func(*awssqs.Options) {},
	func(o *awssqs.Options) { o.BaseEndpoint = nil },
	func(o *awssqs.Options) { o.BaseEndpoint, o.Region = nil, "cn-north-1" },
	func(o *awssqs.Options) { o.BaseEndpoint, o.Region = nil, "fips-us-east-1" },
	func(o *awssqs.Options) { o.BaseEndpoint, o.EndpointOptions.DisableHTTPS = nil, true },
	func(o *awssqs.Options) {
		o.BaseEndpoint, o.EndpointOptions.UseFIPSEndpoint = nil, aws.FIPSEndpointStateEnabled
	},
	func(o *awssqs.Options) {
		o.BaseEndpoint, o.EndpointOptions.UseDualStackEndpoint = nil, aws.DualStackEndpointStateEnabled
	},
	func(o *awssqs.Options) { o.BaseEndpoint = new("https://proxy.test:443/base%20path/sqs") },
	func(o *awssqs.Options) { o.BaseEndpoint, o.AppID = new("http://proxy.test:9324/"), "billing app/2" },
	func(o *awssqs.Options) { o.DisableClockSkewCorrection = true },
	func(o *awssqs.Options) { o.DisableMessageChecksumValidation = true },
}

var emulatorFaults = func() []sqstest.Fault {
	released := make(chan struct{})
	close(released)
	faults := []sqstest.Fault{
		{Delay: time.Second}, {Hold: released}, {Hang: true}, {Err: sqstest.ErrRefused}, {Err: sqstest.ErrDNS},
		{Entries: map[int]sqstest.EntryFault{0: {Code: "InternalError"}, 1: {Omit: true}, 2: {Code: "RequestThrottled"}}},
		{Entries: map[int]sqstest.EntryFault{0: {Code: "ReceiptHandleIsInvalid"}, 1: {Code: "InvalidMessageContents"}}},
		{Empty: true}, {Limit: 1}, {IgnoreSystemAttributeNames: true}, {Delay: time.Minute, GatewayTimeout: time.Second},
		{CorruptMD5: true}, {DropResponse: true}, {HalfBody: true}, {HalfBody: true, Code: "InvalidParameterValue"},
	}
	for _, code := range strings.Fields(`InternalError ServiceUnavailable RequestThrottled AccessDenied AccessDeniedException
		ExpiredToken ExpiredTokenException OverLimit KmsThrottled KmsDisabled QueueDoesNotExist InvalidParameterValue
		BatchRequestTooLong SignatureDoesNotMatch UnsupportedOperation SomethingNew`) {
		faults = append(faults, sqstest.Fault{Code: code})
	}
	return faults
}()

func TestDifferentialTestUsesEveryFieldOfFault(t *testing.T) {
	for field := range reflect.TypeFor[sqstest.Fault]().Fields() {
		if !slices.ContainsFunc(emulatorFaults, func(f sqstest.Fault) bool { return !reflect.ValueOf(f).FieldByIndex(field.Index).IsZero() }) {
			t.Errorf("emulatorFaults has no fault that sets %s", field.Name)
		}
	}
}

func TestTransportsAgreeOnTheEmulator(t *testing.T) {
	for seed := range flowtest.LimitIfShort(6, 1) * len(clientVariants) {
		compareTranscripts(t, seed, func(transportName string) (lines []string) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				server := sqstest.New()
				server.SetLatency(20 * time.Millisecond)
				name := []string{"q", "q.fifo"}[seed%2]
				queuePath := strings.SplitN(server.CreateQueue(name, sqstest.QueueConfig{}).URL(), "/", 4)[3]
				transcript := &transcript{t: t}
				client := server.Client(clientVariants[seed%len(clientVariants)], func(o *awssqs.Options) {
					o.HTTPClient, o.Credentials = transcript.wrapClient(o.HTTPClient), newCredentialsProvider(seed%3)
				})
				script := &callScript{newTestQueue(t, transportName, client, "http://sqs.test/"+queuePath), random, transcript, nil}
				for range 60 {
					var fault sqstest.Fault
					if random.IntN(5) < 2 {
						fault = emulatorFaults[random.IntN(len(emulatorFaults))]
					}
					server.SetFault(func(sqstest.Call) sqstest.Fault { return fault })
					switch random.IntN(20) {
					case 0:
						server.SetClockOffset(time.Duration(random.IntN(81)-40) * time.Minute)
					case 1:
						time.Sleep(time.Hour) // credentials and receipt handles expire
					}
					script.runRandomCall(t.Context())
				}
				lines = transcript.lines
			})
			return lines
		})
	}
}

// motoVariablePattern matches what differs between two runs: UUIDs, receipt handles, times and sequence numbers.
var motoVariablePattern = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|[a-z]{100,}|\d{8}T\d{6}Z|\d{8,}`)

func TestTransportsAgreeOnMoto(t *testing.T) {
	endpoint := os.Getenv("SLUICE_MOTO")
	if endpoint == "" {
		t.Skip("SLUICE_MOTO does not hold the endpoint of a moto server")
	}
	for seed := range 6 {
		compareTranscripts(t, seed, func(transportName string) []string {
			is := is.New(t)
			options := awssqs.Options{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: testCredentials}
			input := &awssqs.CreateQueueInput{QueueName: new(uuid.New().String())}
			if seed%2 == 1 {
				input.QueueName, input.Attributes = new(*input.QueueName+".fifo"), map[string]string{"FifoQueue": "true"}
			}
			created, err := awssqs.New(options).CreateQueue(t.Context(), input)
			is.NoErr(err)
			transcript := &transcript{t: t}
			options.HTTPClient, options.Credentials = transcript.wrapClient(awshttp.NewBuildableClient()), newCredentialsProvider(seed%3)
			q := newTestQueue(t, transportName, awssqs.New(options, func(o *awssqs.Options) { o.DisableClockSkewCorrection = true }), *created.QueueUrl)
			script := &callScript{q, rand.New(rand.NewPCG(uint64(seed), 0)), transcript, nil}
			for range 25 {
				script.runRandomCall(t.Context())
			}
			is.True(len(script.receiptHandles) > 0) // messages made the round trip
			for i, line := range transcript.lines {
				transcript.lines[i] = motoVariablePattern.ReplaceAllString(line, "*")
			}
			return transcript.lines
		})
	}
}

func compareTranscripts(t *testing.T, seed int, runCalls func(transportName string) []string) {
	directLines, sdkLines := append(runCalls("direct"), "end"), append(runCalls("sdk"), "end")
	for i := range min(len(directLines), len(sdkLines)) {
		if directLines[i] != sdkLines[i] {
			t.Fatalf("seed %d, line %d:\ndirect: %.2000s\nsdk:    %.2000s", seed, i, directLines[i], sdkLines[i])
		}
	}
}

// callScript makes random calls and records their results.
type callScript struct {
	queue          *Queue
	random         *rand.Rand
	transcript     *transcript
	receiptHandles []string
}

func (s *callScript) runRandomCall(ctx context.Context) {
	operationIndex, count := s.random.IntN(6), 1+s.random.IntN(MaxBatchEntries)
	if operationIndex < 2 {
		s.runReceive(ctx, count)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	receiptHandles := append([]string{"invalid"}, s.receiptHandles...)
	receiptHandles = receiptHandles[max(len(receiptHandles)-count, 0):]
	var result BatchResult
	var err error
	switch operationIndex {
	case 2:
		result, err = s.queue.DeleteBatch(ctx, receiptHandles)
	case 3:
		var entries []VisibilityEntry
		for _, handle := range receiptHandles {
			entries = append(entries, VisibilityEntry{handle, 600 * s.random.Int32N(3)})
		}
		result, err = s.queue.ChangeVisibilityBatch(ctx, entries)
	default:
		entries := make([]SendEntry, count)
		for i := range entries {
			entries[i] = s.generateSendEntry()
		}
		result, err = s.queue.SendBatch(ctx, entries)
	}
	s.transcript.recordError(err)
	for _, entry := range result {
		s.transcript.record("entry %q %q", entry.MessageID, entry.SequenceNumber)
		s.transcript.recordError(entry.Err)
	}
}

func (s *callScript) runReceive(ctx context.Context, count int) {
	request := ReceiveRequest{MaxMessages: count - 1, VisibilityTimeout: time.Duration(s.random.IntN(3)) * 10 * time.Minute}
	if s.queue.IsFIFO() && s.random.IntN(2) == 0 {
		request.AttemptID = fmt.Sprint("attempt-", s.random.IntN(5))
	}
	if s.random.IntN(8) == 0 {
		request.WaitTime = time.Second
	}
	messages, err := s.queue.Receive(ctx, request)
	s.transcript.recordError(err)
	for _, m := range messages {
		s.receiptHandles = append(s.receiptHandles, m.ReceiptHandle)
		s.transcript.record("message %s", formatMessage(m))
	}
}

func (s *callScript) generateSendEntry() SendEntry {
	entry := SendEntry{Body: s.generateText()}
	if s.queue.IsFIFO() {
		entry.GroupID, entry.DeduplicationID = fmt.Sprint(`g"\`, s.random.IntN(20)), fmt.Sprint("d<", s.random.IntN(200))
	} else if s.random.IntN(5) == 0 {
		entry.DelaySeconds = 300
	}
	if s.random.IntN(3) == 0 {
		entry.TraceHeader = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1"
	}
	binaryValue := string([]byte{0, 0xff, byte(s.random.Uint32()), '"'})
	for _, a := range []Attribute{
		{"text", "String", s.generateText()}, {"label", "String.größe", s.generateText()}, {"number", "Number", "-12.5"},
		{"raw", "Binary", binaryValue}, {"proto", "Binary.Protobuf", binaryValue + s.generateText()},
	} {
		if s.random.IntN(3) == 0 {
			entry.Attributes = append(entry.Attributes, a)
		}
	}
	return entry
}

func (s *callScript) generateText() string {
	fragments := []string{"plain ASCII text", `{"id":"7"}`, `\`, `"`, `\u0041`, "/", "\n", "\t\r", "<&>", "größe", "日本語", "\u2028", "\uFFFD", "😀", "\x7f"}
	fragments = fragments[:1+s.random.IntN(len(fragments))]
	var text strings.Builder
	for range 1 + s.random.IntN(30) {
		text.WriteString(fragments[s.random.IntN(len(fragments))])
	}
	return text.String()
}
