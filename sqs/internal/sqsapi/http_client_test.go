package sqsapi

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/middleware"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestPooledClientIsSharedAndKeepsTheUsersSettings(t *testing.T) {
	is := is.New(t)
	buildable := awshttp.NewBuildableClient().WithTimeout(time.Minute).WithReadTimeout(4 * time.Second).
		WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig.MinVersion = tls.VersionTLS13 })
	pooled := getPooledClient(buildable).(*connectionPool)
	is.True(getPooledClient(buildable) == pooled)
	is.Equal(pooled.Timeout, time.Minute)
	transport := pooled.Transport.(*http.Transport)
	is.Equal(transport.MaxIdleConnsPerHost, maxIdleConnections)
	is.Equal(transport.TLSClientConfig.MinVersion, uint16(tls.VersionTLS13))
	is.Equal(transport.ResponseHeaderTimeout, 4*time.Second)
	is.True(transport.Proxy != nil)

	custom := &http.Client{}
	is.True(getPooledClient(custom) == custom)
}

func TestPooledClientIsCollectedWithASelfReferencingSQSClient(t *testing.T) {
	pool := func() weak.Pointer[connectionPool] {
		var client *awssqs.Client
		client = awssqs.New(awssqs.Options{Region: "us-east-1"}, awssqs.WithAPIOptions(func(*middleware.Stack) error {
			runtime.KeepAlive(client)
			return nil
		}))
		return weak.Make(newTestQueue(t, "sdk", client, testURL).http.client.(*connectionPool))
	}()
	for range 1000 {
		runtime.GC()
		if pool.Value() == nil {
			return
		}
	}
	t.Fatal("the pool is still referenced")
}

func TestErrorOfAnHTTPSRequestToAnHTTPServerNamesTheEndpointAndTheCause(t *testing.T) {
	is := is.New(t)
	listener, err := sqstest.New().Listen()
	is.NoErr(err)
	defer listener.Close()
	endpoint := strings.Replace(listener.URL, "http:", "https:", 1)
	for _, timeout := range []time.Duration{0, time.Minute} {
		q := newTestQueue(t, "direct", listener.Client(func(o *awssqs.Options) {
			o.BaseEndpoint, o.HTTPClient = &endpoint, o.HTTPClient.(*awshttp.BuildableClient).WithTimeout(timeout)
		}), testURL)
		_, err = q.Receive(t.Context(), ReceiveRequest{})
		is.True(strings.HasSuffix(err.Error(), `Post "`+endpoint+`/": `+http.ErrSchemeMismatch.Error()))
	}
}

var whitespace = strings.Repeat(" ", 64<<10)

// whitespaceReader is an infinite JSON prefix.
type whitespaceReader struct{ byteCount *int }

func (r whitespaceReader) Read(buffer []byte) (int, error) {
	n := copy(buffer, whitespace)
	*r.byteCount += n
	return n, nil
}

func TestResponseSizeIsBounded(t *testing.T) {
	flowtest.SkipIfShort(t)
	runForEachTransport(t, func(t *testing.T, transportName string) {
		for contentLength, maxByteCount := range map[int64]int{-1: maxResponseSize + len(whitespace), 1 << 40: 0} {
			is := is.New(t)
			byteCount := 0
			q := newTestQueue(t, transportName, newStubSQSClient(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: 200, ContentLength: contentLength, Body: io.NopCloser(whitespaceReader{&byteCount})}, nil
			}), testURL)
			_, err := q.Receive(t.Context(), ReceiveRequest{})
			is.True(errors.Is(err, errResponseTooLarge))
			is.Equal(GetKind(err), Transient)
			is.True(byteCount <= maxByteCount)
		}
	})
}

// natGateway is an in-memory network that can drop the mappings of all existing connections.
type natGateway struct {
	accepted   chan net.Conn
	generation atomic.Int64
	writeErr   error // of a dropped connection; if it is nil, writes are silently discarded
}

func (g *natGateway) Addr() net.Addr { return &net.TCPAddr{} }
func (g *natGateway) Close() error   { close(g.accepted); return nil }

func (g *natGateway) Accept() (net.Conn, error) {
	if conn, ok := <-g.accepted; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (g *natGateway) dial(context.Context, string, string) (net.Conn, error) {
	clientSide, serverSide := net.Pipe()
	g.accepted <- serverSide
	return natConn{clientSide, g, g.generation.Load()}, nil
}

type natConn struct {
	net.Conn
	gateway    *natGateway
	generation int64
}

func (c natConn) Write(data []byte) (int, error) {
	if c.generation != c.gateway.generation.Load() {
		return len(data), c.gateway.writeErr
	}
	return c.Conn.Write(data)
}

func TestTimeoutOrSecondResetEvictsIdleConnections(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		for _, writeErr := range []error{nil, syscall.ECONNRESET} {
			synctest.Test(t, func(t *testing.T) {
				is := is.New(t)
				server := sqstest.New()
				server.SetLatency(20 * time.Millisecond)
				gateway := &natGateway{accepted: make(chan net.Conn), writeErr: writeErr}
				httpServer := &http.Server{Handler: server}
				go func() { _ = httpServer.Serve(gateway) }()
				defer httpServer.Close()
				q := newTestQueue(t, transportName, server.Client(func(o *awssqs.Options) {
					o.BaseEndpoint = new("http://sqs.test")
					o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.Proxy, t.DialContext = nil, gateway.dial })
				}), server.CreateQueue("q", sqstest.QueueConfig{}).URL())
				send := func() error {
					ctx, cancel := context.WithTimeout(t.Context(), CallTimeout)
					defer cancel()
					_, err := q.SendBatch(ctx, []SendEntry{{Body: "m"}})
					return err
				}
				var burst sync.WaitGroup
				for range 50 {
					burst.Go(func() { is.NoErr(send()) })
				}
				burst.Wait()
				synctest.Wait()

				gateway.generation.Add(1)
				is.Equal(GetOrigin(send()), OriginTransport)
				if writeErr != nil {
					is.Equal(GetOrigin(send()), OriginTransport)
				}
				is.NoErr(send())
			})
		}
	})
}
