package broker

import (
	"context"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/delivery"
)

// Metadata describes a message to telemetry, in terms that all brokers share.
type Metadata struct {
	// System is the kind of broker, as OpenTelemetry names it, such as "kafka". Destination is the queue or the topic.
	System, Destination string
	// GetHeader returns the value of a header or an attribute, or "" if the message has none with that name. It may be nil.
	GetHeader func(name string) string

	// ID and Value are set by [ListMetadata]. They are the [Message]'s ID and a pointer to its Value.
	ID    string
	Value any
}

// MetadataProvider is implemented by the Value of a [Message], or else by its [Acknowledger], so that a trace continues from
// the message's headers. Any goroutine may call GetMetadata.
type MetadataProvider interface{ GetMetadata() Metadata }

// ListMetadata returns the metadata of the messages that the item of a callback's ctx is derived from. It omits a message that
// has no [MetadataProvider].
func ListMetadata(ctx context.Context) (list []Metadata) {
	for _, handle := range call.FromContext(ctx).GetScope().Messages {
		provider, ok := handle.Value.(MetadataProvider)
		if !ok {
			provider, ok = delivery.FromHandle(handle).Acknowledger.(MetadataProvider)
		}
		if ok {
			metadata := provider.GetMetadata()
			metadata.ID, metadata.Value = handle.ID, handle.Value
			list = append(list, metadata)
		}
	}
	return list
}

// SendFunc sends one message and waits for its confirmation. It first sets headers on the message, in place of any that have the
// same names. An empty value only removes that header.
type SendFunc func(ctx context.Context, headers map[string]string) error

// SendInterceptor wraps the send of one message. system and destination are as in [Metadata].
type SendInterceptor interface {
	InterceptSend(ctx context.Context, system, destination string, send SendFunc) error
}

type sendInterceptorKey struct{}

// WithSendInterceptor returns a context in which [InterceptSend] calls interceptor.
func WithSendInterceptor(ctx context.Context, interceptor SendInterceptor) context.Context {
	return context.WithValue(ctx, sendInterceptorKey{}, interceptor)
}

// InterceptSend calls send through the [SendInterceptor] of ctx, or with no headers if there is none. A sink that sends through it
// continues the trace of its item.
func InterceptSend(ctx context.Context, system, destination string, send SendFunc) error {
	if interceptor, ok := ctx.Value(sendInterceptorKey{}).(SendInterceptor); ok {
		return interceptor.InterceptSend(ctx, system, destination, send)
	}
	return send(ctx, nil)
}
