package sqstest

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// ServeHTTP handles one call of the SQS JSON protocol. If a fault suppresses the response, it panics with
// [http.ErrAbortHandler], on which an [http.Server] closes the connection.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x, err := s.handleRequest(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer x.response.release()
	status, body := x.finishResponse(w.Header())
	w.WriteHeader(status)
	_, _ = io.Copy(w, x.settings.downlink.limitReader(x.ctx, bytes.NewReader(body))) // an error means that the caller has disconnected
	if x.fault.HalfBody {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
}

// Listener serves a [Server] on a loopback port, over HTTP/1.1 only.
type Listener struct {
	URL     string // the endpoint, for BaseEndpoint or AWS_ENDPOINT_URL
	CertPEM []byte // the self-signed certificate, for a pool of roots or AWS_CA_BUNDLE; nil without TLS

	server          *http.Server
	cancel          context.CancelFunc
	acceptedCount   atomic.Int64
	acceptDone      chan struct{} // closed when no more connections will be accepted
	openConnections sync.WaitGroup
}

// Listen serves s over HTTP on a free loopback port, until the listener is closed.
func (s *Server) Listen() (*Listener, error) { return s.startListener(nil) }

// ListenTLS is like [Server.Listen], over HTTPS with a certificate of its own.
func (s *Server) ListenTLS() (*Listener, error) {
	cert, err := createCertificate()
	if err != nil {
		return nil, fmt.Errorf("sqstest: create a certificate: %w", err)
	}
	return s.startListener(cert)
}

func (s *Server) startListener(cert *tls.Certificate) (*Listener, error) {
	socket, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("sqstest: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Listener{URL: "http://" + socket.Addr().String(), cancel: cancel, acceptDone: make(chan struct{})}
	if cert != nil {
		l.URL = "https://" + socket.Addr().String()
		l.CertPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})
		socket = tls.NewListener(socket, &tls.Config{
			Certificates: []tls.Certificate{*cert}, NextProtos: []string{"http/1.1"},
			// These save CPU time: a cheap key exchange, and no small records, each of which takes a system call.
			CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}, DynamicRecordSizingDisabled: true,
		})
	}
	l.server = &http.Server{
		Handler:           s,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnState:         l.trackConnection,
		ReadHeaderTimeout: time.Minute,
		// Clients routinely close surplus connections during the TLS handshake.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	go func() {
		defer close(l.acceptDone)
		_ = l.server.Serve(socket) // it returns only after Close
	}()
	return l, nil
}

func (l *Listener) trackConnection(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		l.acceptedCount.Add(1)
		l.openConnections.Add(1)
	case http.StateClosed:
		l.openConnections.Done()
	default:
	}
}

// Connections returns the number of connections that have been accepted.
func (l *Listener) Connections() int { return int(l.acceptedCount.Load()) }

// Client returns an SDK client for the listener, with dummy credentials and the SDK's own HTTP client, which trusts
// the certificate and uses no proxy.
func (l *Listener) Client(optFns ...func(*awssqs.Options)) *awssqs.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(l.CertPEM)
	return newClient(l.URL, awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.Proxy, t.TLSClientConfig.RootCAs = nil, roots
	}), optFns)
}

// Close closes every connection and waits for the listener's goroutines to end. The server keeps its queues.
func (l *Listener) Close() {
	l.cancel()
	_ = l.server.Close() // its only error is that of closing the socket
	<-l.acceptDone
	l.openConnections.Wait()
}

// createCertificate creates a self-signed elliptic-curve certificate, which keeps handshakes cheap for the server.
func createCertificate() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "sqstest"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
