package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

func useDefaultPool(*http.Transport) {}

func useLargePool(t *http.Transport) { t.MaxIdleConns, t.MaxIdleConnsPerHost = 2048, 2048 }

// newHTTPSClient returns an SDK client with the SDK's HTTP client, which trusts the emulator and uses no proxy.
func newHTTPSClient(e endpoints, transportOptions ...func(*http.Transport)) *awssqs.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(e.CertPEM)
	return awssqs.New(awssqs.Options{
		Region:       "us-east-1",
		BaseEndpoint: &e.URL,
		Credentials:  aws.NewCredentialsCache(credentials.NewStaticCredentialsProvider("dummy", "dummy", "")),
		HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(append(transportOptions, func(t *http.Transport) {
			t.Proxy, t.TLSClientConfig = nil, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
		})...),
	})
}

// instrumentTransport records the time of each read if messages arrive singly. It wraps the connections because
// SDK middleware would make Sluice use the SDK's transport in place of its default one.
func (r *recorder) instrumentTransport(t *http.Transport) {
	if r.workload.BurstSize != 1 {
		return
	}
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return timedConn{conn, &r.lastReadAt}, nil
	}
}

type timedConn struct {
	net.Conn
	lastReadAt *atomic.Int64
}

func (c timedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.lastReadAt.Store(time.Now().UnixNano())
	return n, err
}
