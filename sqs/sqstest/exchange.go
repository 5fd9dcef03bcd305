package sqstest

import (
	"cmp"
	"context"
	"crypto/md5"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// An exchange is one call, from its request to its response, on either transport.
type exchange struct {
	request
	ctx         context.Context
	server      *Server
	settings    *serverSettings
	call        Call
	action      action
	traceHeader string
	queue       *Queue
	entries     []entry
	fault       Fault

	response        *buffer   // the body, which the transport releases
	rejection       *apiError // nil if the action succeeded
	gatewayTimedOut bool
}

// handleRequest runs one call. An error means that the caller gets no response.
func (s *Server) handleRequest(r *http.Request) (*exchange, error) {
	x := &exchange{ctx: r.Context(), server: s, settings: s.settings.Load()}
	x.parseRequest(r)
	s.countCall(&x.call)

	latency := x.settings.latency
	sleep(x.ctx, latency/2)
	x.rejection = cmp.Or(x.rejection, x.settings.validateSignatureTime(r.Header.Get("X-Amz-Date")))
	if hook := x.settings.faultHook; hook != nil && x.rejection == nil {
		x.fault = hook(x.describeCall())
	}
	x.response = acquireBuffer()
	err := x.runBehindGateway()
	if err == nil {
		sleep(x.ctx, latency-latency/2)
		err = x.ctx.Err()
	}
	if err == nil && x.fault.DropResponse {
		err = errConnectionReset
	}
	if err != nil {
		x.response.release()
		return nil, err
	}
	return x, nil
}

func (x *exchange) parseRequest(r *http.Request) {
	target := r.Header.Get("X-Amz-Target")
	name, hasPrefix := strings.CutPrefix(target, "AmazonSQS.")
	x.call = Call{Action: name, Token: r.Header.Get("X-Amz-Security-Token")}
	x.action, x.traceHeader = actions[name], r.Header.Get("X-Amzn-Trace-Id")
	if !hasPrefix || x.action.handler == nil || r.Method != http.MethodPost || r.Body == nil {
		x.call.Action = "Unsupported"
		x.rejection = newError("UnsupportedOperation", "Expected a POST in the SQS JSON protocol, but got %.20s with X-Amz-Target %.80q. "+
			"SDKs released before November 2023 use the query protocol, which sqstest does not support.", r.Method, target)
		return
	}
	x.rejection = x.decodeFrom(x.settings.uplink.limitReader(x.ctx, r.Body))
	switch x.action.kind {
	case singleAction:
		x.entries = []entry{x.entry}
	case batchAction:
		x.entries = x.Entries.entries
	case serverAction, queueAction:
	}
}

// countCall adds call to the server's counts, and sets its N and Nth.
func (s *Server) countCall(call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests.Total++
	s.requests.ByAction[call.Action]++
	call.N, call.Nth = s.requests.Total, s.requests.ByAction[call.Action]
}

// runBehindGateway applies the fault and builds the response, within the fault's GatewayTimeout if it has one.
func (x *exchange) runBehindGateway() error {
	callerCtx := x.ctx
	if timeout := x.fault.GatewayTimeout; timeout > 0 {
		var cancel context.CancelFunc
		x.ctx, cancel = context.WithTimeout(callerCtx, timeout)
		defer cancel()
	}
	err := x.applyFault()
	if err == nil {
		x.buildResponse()
	}
	x.gatewayTimedOut = x.ctx.Err() != nil && callerCtx.Err() == nil
	x.ctx = callerCtx
	if x.gatewayTimedOut {
		x.response.bytes = append(x.response.bytes[:0], "<html><body><h1>504 Gateway Time-out</h1></body></html>"...)
		return nil
	}
	return err
}

func (x *exchange) buildResponse() {
	x.response.appendRaw(`{`)
	if x.rejection == nil {
		x.rejection = x.runAction()
	}
	if x.rejection != nil {
		x.response.bytes = x.response.bytes[:len(`{`)]
		x.response.appendString("__type", "com.amazonaws.sqs#"+x.rejection.typeName).appendString("message", x.rejection.message)
	}
	x.response.appendRaw(`}`)
}

// writeBodyChecksum adds a body's MD5 to the response. Under Fault.CorruptMD5, the first one is wrong.
func (x *exchange) writeBodyChecksum(name string, checksum [md5.Size]byte) {
	if x.fault.CorruptMD5 {
		x.fault.CorruptMD5 = false
		checksum[0]++
	}
	x.response.appendChecksum(name, checksum)
}

// finishResponse sets the response's headers, and returns its status and the part of its body that will arrive.
func (x *exchange) finishResponse(header http.Header) (status int, body []byte) {
	status, body = http.StatusOK, x.response.bytes
	header["Content-Type"] = []string{"application/x-amz-json-1.0"}
	header["Content-Length"] = []string{strconv.Itoa(len(body))}
	header["X-Amzn-Requestid"] = []string{"sqstest"}
	if x.settings.checkSignatureTime {
		header["Date"] = []string{time.Now().Add(x.settings.clockOffset).UTC().Format(http.TimeFormat)}
	}
	switch {
	case x.gatewayTimedOut:
		status, header["Content-Type"] = http.StatusGatewayTimeout, []string{"text/html"}
		delete(header, "X-Amzn-Requestid")
	case x.rejection != nil:
		status, header["X-Amzn-Query-Error"] = x.rejection.status, []string{x.rejection.formatQueryHeader()}
	}
	if x.fault.HalfBody {
		body = body[:len(body)/2]
	}
	return status, body
}
