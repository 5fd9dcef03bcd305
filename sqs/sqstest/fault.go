package sqstest

import (
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Call describes a request to a fault hook.
type Call struct {
	Action  string  // the API name, such as "ReceiveMessage" or "DeleteMessageBatch"
	Queue   string  // the queue's name
	N       int     // the call's number among all calls to the server, from 1
	Nth     int     // its number among calls of this action, from 1
	Token   string  // the session token of the caller's credentials
	Entries []Entry // of a send, delete or visibility change; one, if it is not a batch

	// The parameters of a receive, or zero where the request omits them.
	MaxMessages int
	Wait        time.Duration
	AttemptID   string
}

// Entry describes one message of a [Call]. If the entry has a receipt handle, the message is looked up; MessageID,
// Body and GroupID are empty if it is no longer on the queue.
type Entry struct {
	ID              string // the entry's id within its batch
	MessageID       string
	Body            string
	GroupID         string
	DeduplicationID string
	Visibility      time.Duration // the timeout that a visibility change requests
}

// Fault specifies how a call fails. The zero Fault has no effect. Fields combine, and apply in order.
type Fault struct {
	// These delay the call. If the caller cancels it meanwhile, the call has no effect.
	Delay time.Duration
	Hold  <-chan struct{} // until it is closed
	Hang  bool            // indefinitely

	// Err fails the call in transport, with no effect; see [ErrRefused] and [ErrDNS]. The in-memory client returns
	// this error value, and a listener closes the connection.
	Err error
	// Code rejects the call with an API error, with no effect. It is a code on the wire or the name of the SDK's error type, such as
	// "InternalError", "RequestThrottled", "AccessDenied", "ExpiredToken", "OverLimit" or "KmsThrottled". Errors
	// have the HTTP status that SQS gives them, and unknown ones 400.
	Code string

	// Entries fails some entries, by their index in [Call.Entries]. The others take effect.
	Entries map[int]EntryFault
	// Empty makes a receive return immediately with no message, whatever is on the queue.
	Empty bool
	// Limit, if positive, is the maximum number of messages that a receive returns.
	Limit int
	// IgnoreSystemAttributeNames makes a receive ignore MessageSystemAttributeNames, as ElasticMQ did before version
	// 1.6.2. The deprecated AttributeNames still applies.
	IgnoreSystemAttributeNames bool
	// GatewayTimeout, if positive, is the timeout of a proxy in front of the server. A call that takes longer gets
	// the status 504 with an HTML body, and its long poll continues on the server.
	GatewayTimeout time.Duration

	// These corrupt the response to a call that has taken effect.
	CorruptMD5   bool // the first body checksum is wrong
	DropResponse bool // the connection is reset
	HalfBody     bool // the headers and half of the body arrive, and then the connection stalls
}

// EntryFault specifies how a batch entry fails. On a call that is not a batch, Code fails the call.
type EntryFault struct {
	// Code is as in [Fault]. It is the sender's fault unless its status is 500 or above, as "InternalError"'s is.
	Code string
	// Omit excludes the entry from both result lists, with no effect.
	Omit bool
}

// Transport errors for [Fault.Err]. The SDK retries the first and not the second.
var (
	ErrRefused error = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	ErrDNS     error = &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Err: "no such host", Name: "sqs.invalid", IsNotFound: true}}
)

var errConnectionReset error = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

// SetFault installs hook, which returns the fault of every later call when the call reaches the server; nil removes
// it. The hook is called synchronously with no lock held, so it may block or use the server. It must be safe for
// concurrent use.
func (s *Server) SetFault(hook func(Call) Fault) {
	s.updateSettings(func(c *serverSettings) { c.faultHook = hook })
}

// Deny returns a fault hook that responds as SQS does when the caller's IAM policy lacks the given actions, such as
// "DeleteMessage". An action includes its batch form. The error is AccessDenied, except that a denied GetQueueUrl
// reports that the queue does not exist.
func Deny(actions ...string) func(Call) Fault {
	return func(c Call) Fault {
		switch {
		case !slices.Contains(actions, getBaseAction(c.Action)):
			return Fault{}
		case c.Action == "GetQueueUrl":
			return Fault{Code: "QueueDoesNotExist"}
		default:
			return Fault{Code: "AccessDenied"}
		}
	}
}

// Flaky returns a fault hook that fails the given fraction of calls, and that fraction of the entries of other
// batches. Every failure is transient and has no effect. The choice depends only on the seed and on [Call.N].
func Flaky(seed uint64, fraction float64) func(Call) Fault {
	faults := []Fault{{Code: "InternalError"}, {Code: "ServiceUnavailable"}, {Code: "RequestThrottled"}, {Err: ErrRefused}}
	return func(c Call) Fault {
		random := rand.New(rand.NewPCG(seed, uint64(c.N)))
		if random.Float64() < fraction {
			return faults[random.IntN(len(faults))]
		}
		if !strings.HasSuffix(c.Action, "Batch") {
			return Fault{}
		}
		failed := map[int]EntryFault{}
		for i := range c.Entries {
			if random.Float64() < fraction {
				failed[i] = EntryFault{Code: "InternalError"}
			}
		}
		return Fault{Entries: failed}
	}
}

// newInjectedError returns the error for a fault's code. AccessDenied has IAM's text, which names the action.
func (x *exchange) newInjectedError(code string) *apiError {
	if code != "AccessDenied" {
		return newError(code, "fault injected by sqstest")
	}
	action, resource := "sqs:"+strings.ToLower(getBaseAction(x.call.Action)), arnPrefix+strings.Replace(x.getQueuePath(), "/", ":", 1)
	return newError(code, "User: arn:aws:iam::%s:user/sqstest is not authorized to perform: %s on resource: %s "+
		"because no identity-based policy allows the %[2]s action", defaultAccount, action, resource)
}

// applyFault applies the parts of the fault that precede the action. An error means that there is no response.
func (x *exchange) applyFault() error {
	fault := &x.fault
	if !sleep(x.ctx, fault.Delay) {
		return x.ctx.Err()
	}
	if fault.Hang {
		<-x.ctx.Done()
		return x.ctx.Err()
	}
	if fault.Hold != nil {
		select {
		case <-fault.Hold:
		case <-x.ctx.Done():
			return x.ctx.Err()
		}
	}
	if fault.Code != "" {
		x.rejection = x.newInjectedError(fault.Code)
	}
	for i := range x.entries {
		entryFault := fault.Entries[i]
		if entryFault.Code != "" {
			x.entries[i].err = x.newInjectedError(entryFault.Code)
		}
		x.entries[i].omitted = entryFault.Omit && x.action.kind == batchAction
	}
	return fault.Err
}

// describeCall returns the argument of the fault hook.
func (x *exchange) describeCall() Call {
	call, path := x.call, x.getQueuePath()
	_, call.Queue, _ = strings.Cut(path, "/")
	call.MaxMessages, call.Wait, call.AttemptID = int(dereference(x.MaxNumberOfMessages)), convertSeconds(x.WaitTimeSeconds, 0), x.AttemptID
	x.server.lock()
	defer x.server.unlock()
	q := x.server.queues[path]
	for _, e := range x.entries {
		described := Entry{
			ID: e.ID, Body: decodeString(string(e.MessageBody)), Visibility: convertSeconds(e.VisibilityTimeout, 0),
			GroupID: dereference(e.MessageGroupID), DeduplicationID: dereference(e.MessageDeduplicationID),
		}
		if q != nil {
			handle, valid := q.parseReceiptHandle(e.ReceiptHandle)
			if m := q.received[handle.sequence]; valid && m != nil {
				described.MessageID, described.Body, described.GroupID, described.DeduplicationID = m.id, m.decodeBody(), m.groupID, m.dedupID
			}
		}
		call.Entries = append(call.Entries, described)
	}
	return call
}
