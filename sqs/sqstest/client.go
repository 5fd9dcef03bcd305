package sqstest

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// Client returns a real SDK client, with dummy credentials and the SDK's default retries, whose calls reach s in
// memory. It reads nothing from the environment's AWS configuration.
func (s *Server) Client(optFns ...func(*awssqs.Options)) *awssqs.Client {
	return newClient(defaultBaseURL, memoryTransport{s}, optFns)
}

func newClient(url string, httpClient awssqs.HTTPClient, optFns []func(*awssqs.Options)) *awssqs.Client {
	return awssqs.New(awssqs.Options{
		Region:       region,
		BaseEndpoint: &url,
		HTTPClient:   httpClient,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "sqstest", SecretAccessKey: "sqstest"}, nil
		}),
	}, optFns...)
}

// A memoryTransport runs each call synchronously.
type memoryTransport struct{ server *Server }

func (t memoryTransport) Do(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer func() { _ = r.Body.Close() }()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	x, err := t.server.handleRequest(r)
	if err != nil {
		return nil, err
	}
	header := make(http.Header, 4)
	status, body := x.finishResponse(header)
	reader := &responseBody{exchange: x, unread: body}
	return &http.Response{
		StatusCode: status, Status: http.StatusText(status), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, ContentLength: int64(len(x.response.bytes)), Request: r,
		Body: struct {
			io.Reader
			io.Closer
		}{x.settings.downlink.limitReader(x.ctx, reader), reader},
	}, nil
}

// A responseBody reads from a pooled buffer, which it releases on Close.
type responseBody struct {
	exchange *exchange
	mu       sync.Mutex // a body may be closed while it is being read
	unread   []byte
	closed   bool
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	byteCount := copy(p, b.unread)
	b.unread = b.unread[byteCount:]
	closed := b.closed
	b.mu.Unlock()

	switch x := b.exchange; {
	case byteCount > 0 || len(p) == 0:
		return byteCount, nil
	case closed:
		return 0, http.ErrBodyReadAfterClose
	case x.fault.HalfBody:
		<-x.ctx.Done()
		return 0, x.ctx.Err()
	default:
		return 0, io.EOF
	}
}

func (b *responseBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.closed, b.unread = true, nil
		b.exchange.response.release()
	}
	return nil
}
