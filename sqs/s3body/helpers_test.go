package s3body_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var largeBody = strings.Repeat("é", 1<<20)

// fakeS3 passes the real client's requests to gofakes3 in memory, so that they run in virtual time.
type fakeS3 struct {
	handler            http.Handler
	requestCount       atomic.Int64
	blockedMethod      string // an HTTP method whose requests get no response
	omitsContentLength bool
}

func (f *fakeS3) Do(request *http.Request) (*http.Response, error) {
	f.requestCount.Add(1)
	if request.Method == f.blockedMethod {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
	}
	serverRequest := httptest.NewRequest(request.Method, request.URL.String(), bytes.NewReader(body))
	serverRequest.Header = request.Header.Clone()
	serverRequest.Header.Set("Content-Length", fmt.Sprint(len(body)))
	recorder := httptest.NewRecorder()
	f.handler.ServeHTTP(recorder, serverRequest)
	response := recorder.Result()
	if f.omitsContentLength {
		response.Header.Del("Content-Length")
		response.ContentLength = -1
	}
	return response, nil
}

func newFakeS3(buckets ...string) (*s3.Client, *fakeS3) {
	backend := s3mem.New()
	for _, name := range buckets {
		if err := backend.CreateBucket(name); err != nil {
			panic(err)
		}
	}
	fake := &fakeS3{handler: gofakes3.New(backend).Server()}
	return s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: aws.String("http://s3.invalid"), UsePathStyle: true, HTTPClient: fake,
		Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
	}), fake
}

type testEnv struct {
	*is.I
	ctx      context.Context
	s3Client *s3.Client
	s3       *fakeS3
	server   *sqstest.Server
	queue    *sqstest.Queue
	store    *s3body.Store
	pipeline *stream.Pipeline
}

func runInEnv(t *testing.T, config s3body.Config, test func(*testEnv)) {
	synctest.Test(t, func(t *testing.T) {
		env := &testEnv{I: is.New(t), ctx: t.Context(), server: sqstest.New(), pipeline: stream.New(stream.Logger(slog.New(slog.DiscardHandler)))}
		env.s3Client, env.s3 = newFakeS3("bodies", "partner", "private")
		env.queue = env.server.CreateQueue("in", sqstest.QueueConfig{})
		config.Buckets = []string{"bodies", "partner"}
		var err error
		env.store, err = s3body.New(env.s3Client, config)
		env.NoErr(err)
		test(env)
	})
}

func (env *testEnv) sendMessages(queue string, messages ...sqs.Outgoing) error {
	client := env.server.Client()
	producer, err := sqs.NewProducer(client, queue, env.store.Offload())
	env.NoErr(err)
	_, err = producer.SendAll(env.ctx, messages)
	env.NoErr(producer.Close(env.ctx))
	return err
}

// putObject writes an object, and returns a message that points to it and has declaredSize in its size attribute.
func (env *testEnv) putObject(bucket, body, declaredSize string) sqs.Message {
	_, err := env.s3Client.PutObject(env.ctx, &s3.PutObjectInput{Bucket: &bucket, Key: aws.String("k"), Body: strings.NewReader(body)})
	env.NoErr(err)
	return sqs.Message{
		Body:       `["com.amazon.sqs.javamessaging.MessageS3Pointer",{"s3BucketName":"` + bucket + `","s3Key":"k"}]`,
		Attributes: map[string]sqs.Attribute{"ExtendedPayloadSize": {DataType: "Number", Value: declaredSize}},
	}
}

func (env *testEnv) countObjects() int {
	list, err := env.s3Client.ListObjectsV2(env.ctx, &s3.ListObjectsV2Input{Bucket: aws.String("bodies")})
	env.NoErr(err)
	return len(list.Contents)
}

func (env *testEnv) addSource() stream.Stream[sqs.Message] {
	return sqs.Source(env.pipeline, env.server.Client(), "in", sqs.Weigh(env.store.Weigh))
}

func (env *testEnv) addFetchStage() stream.Stream[sqs.Message] {
	return stages.Map(env.addSource(), env.store.Fetch)
}

// startPipeline runs the pipeline, and returns the function that waits for an empty queue and then drains.
func (env *testEnv) startPipeline() (drainWhenEmpty func()) {
	ctx, cancel := context.WithCancel(env.ctx)
	done := make(chan error)
	go func() { done <- env.pipeline.Run(ctx) }()
	return func() {
		env.NoErr(env.queue.WaitEmpty(ctx))
		cancel()
		env.NoErr(<-done)
	}
}

func (env *testEnv) runUntilEmpty() { env.startPipeline()() }

func acceptMessage(context.Context, sqs.Message) error { return nil }

func forwardMessage(_ context.Context, m sqs.Message) (sqs.Outgoing, error) { return m.Forward(), nil }
