package sqsapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// maxResponseSize is enough for ten messages of 1 MiB in which every byte is escaped as six.
const maxResponseSize = 64 << 20

var errResponseTooLarge = fmt.Errorf("the response exceeds the limit of %d bytes", maxResponseSize)

// httpClient wraps the user's HTTP client with the behavior that both transports share.
type httpClient struct {
	client awssqs.HTTPClient
	clock  serverClock
	// hasFailed is set from a transport error until the next response.
	hasFailed atomic.Bool
}

// Do sends a request of the SDK. The SDK hides that the body is in memory, so net/http would send the headers in a TLS
// record and a packet of their own. Copying a small body avoids that.
func (c *httpClient) Do(request *http.Request) (*http.Response, error) {
	if request.ContentLength > 0 && request.ContentLength < writeBufferSize {
		body := make([]byte, request.ContentLength)
		if _, err := io.ReadFull(request.Body, body); err != nil {
			return nil, err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	return c.sendRequest(request)
}

// sendRequest returns a response whose body fails with errResponseTooLarge beyond maxResponseSize.
func (c *httpClient) sendRequest(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	response, err := c.client.Do(request)
	if err != nil {
		// Load balancers reset single connections routinely, so only a second error in a row implicates the others. A timeout
		// is too costly to repeat.
		if isTimeout(err) || errors.Is(context.Cause(ctx), context.DeadlineExceeded) || ctx.Err() == nil && c.hasFailed.Swap(true) {
			c.closeIdleConnections()
		}
		return nil, err
	}
	c.hasFailed.Store(false)
	c.clock.recordResponse(response.Header)
	monitor, _ := ctx.Value(receiveMonitorKey{}).(*receiveMonitor)
	if response.ContentLength > maxResponseSize {
		err = errResponseTooLarge
	} else if monitor != nil && response.StatusCode == http.StatusOK {
		err = monitor.startBody(response.ContentLength)
	}
	if err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	response.Body = &responseBody{ReadCloser: response.Body, monitor: monitor}
	return response, nil
}

// closeIdleConnections makes the next request dial. Whatever broke a connection, such as a NAT gateway that dropped
// its mappings, has probably broken the idle ones too, and each of those would fail another attempt.
func (c *httpClient) closeIdleConnections() {
	if pool, ok := c.client.(interface{ CloseIdleConnections() }); ok {
		pool.CloseIdleConnections()
	}
}

// responseBody enforces maxResponseSize and reports progress to the monitor of a receive.
type responseBody struct {
	io.ReadCloser
	monitor   *receiveMonitor // nil unless the call is a receive
	byteCount int
}

func (b *responseBody) Read(buffer []byte) (int, error) {
	if b.byteCount > maxResponseSize {
		return 0, errResponseTooLarge
	}
	n, err := b.ReadCloser.Read(buffer)
	b.byteCount += n
	if b.monitor != nil && n > 0 && err == nil {
		b.monitor.recordProgress()
	}
	return n, err
}
