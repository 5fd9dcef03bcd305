package sqsapi

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/weakmap"
)

const (
	// maxIdleConnections exceeds the concurrent calls of a busy process. With the SDK's default of ten, most calls
	// would begin with a TLS handshake.
	maxIdleConnections = 1024
	// writeBufferSize is the size of a TLS record, so a request up to this size takes one system call.
	writeBufferSize = 16 << 10
	// readBufferSize holds the headers of a response. A large body is read past this buffer.
	readBufferSize = 1 << 10
)

// connectionPool is an HTTP client with the settings of an SDK HTTP client, and with a limit on its connections.
type connectionPool struct {
	*http.Client
	limiter *requestLimiter
}

// pools holds the pool that is derived from each SDK HTTP client. It holds no SQS client, whose middleware or
// credentials could reference the key and keep it alive.
var pools weakmap.Map[awshttp.BuildableClient, *connectionPool]

// getPooledClient replaces the SDK's HTTP client, whose idle connections are few and cannot be closed, with one that
// all queues of that client share. It returns any other client unchanged.
func getPooledClient(client awssqs.HTTPClient) awssqs.HTTPClient {
	buildable, ok := client.(*awshttp.BuildableClient)
	if !ok {
		return client
	}
	return pools.GetOrCreate(buildable, func() *connectionPool { return newConnectionPool(buildable) })
}

func newConnectionPool(buildable *awshttp.BuildableClient) *connectionPool {
	t := buildable.GetTransport() // a deep copy
	t.MaxIdleConnsPerHost = max(t.MaxIdleConnsPerHost, maxIdleConnections)
	if t.MaxIdleConns != 0 { // zero is unlimited
		t.MaxIdleConns = max(t.MaxIdleConns, maxIdleConnections)
	}
	t.ReadBufferSize, t.WriteBufferSize = max(t.ReadBufferSize, readBufferSize), max(t.WriteBufferSize, writeBufferSize)
	if t.TLSClientConfig != nil {
		// SQS cannot process a partial request, so small records would only add system calls.
		t.TLSClientConfig.DynamicRecordSizingDisabled = true
	}
	// A broken HTTP/2 connection is never idle while calls keep arriving, so only a ping detects it.
	t.HTTP2 = cmp.Or(t.HTTP2, &http.HTTP2Config{SendPingTimeout: CallTimeout / 2, PingTimeout: CallTimeout})
	// The call's own deadline covers a stall after the headers.
	if readTimeout, _ := buildable.GetReadTimeout(); readTimeout > 0 {
		t.ResponseHeaderTimeout = min(readTimeout, cmp.Or(t.ResponseHeaderTimeout, readTimeout))
	}
	return &connectionPool{limiter: &requestLimiter{isCPUIdle: sampleCPUIdle}, Client: &http.Client{
		Transport: t,
		Timeout:   buildable.GetTimeout(),
		// The SDK follows no redirect of an SQS request either.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Do counts the request toward the limit until its response's body is closed. A visibility change is exempt, because a
// delay could cost its messages their leases.
func (p *connectionPool) Do(request *http.Request) (*http.Response, error) {
	if request.Header.Get(targetHeader) == changeVisibilityTarget {
		return p.sendRequest(request)
	}
	p.limiter.acquire(request.Context())
	response, err := p.sendRequest(request)
	if err != nil {
		p.limiter.release()
		return nil, err
	}
	response.Body = &limitedBody{response.Body, p.limiter}
	return response, nil
}

// sendRequest is [http.Client.Do]. Unless the client has a timeout, it skips the client, which would only copy the
// headers for a redirect that it never follows, and describe an error.
func (p *connectionPool) sendRequest(request *http.Request) (*http.Response, error) {
	if p.Timeout > 0 {
		return p.Client.Do(request)
	}
	response, err := p.Transport.RoundTrip(request)
	if err == nil {
		return response, nil
	}
	if recordErr, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(recordErr.RecordHeader[:]) == "HTTP/" {
		err = http.ErrSchemeMismatch
	}
	return nil, &url.Error{Op: "Post", URL: request.URL.Redacted(), Err: err}
}

// limitedBody releases its request from the limiter when it is closed.
type limitedBody struct {
	io.ReadCloser
	limiter *requestLimiter // nil once the body is closed
}

func (b *limitedBody) Close() error {
	err := b.ReadCloser.Close()
	if b.limiter != nil {
		b.limiter.release()
		b.limiter = nil
	}
	return err
}
