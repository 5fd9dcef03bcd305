package sqsotel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/matryer/is"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqsotel"
)

// formatTraceParent returns a traceparent whose ids repeat one digit.
func formatTraceParent(digit string) string {
	return "00-" + strings.Repeat(digit, 32) + "-" + strings.Repeat(digit, 16) + "-01"
}

func buildAttributes(pairs ...string) map[string]sqs.Attribute {
	all := map[string]sqs.Attribute{}
	for pair := range slices.Chunk(pairs, 2) {
		all[pair[0]] = sqs.StringAttribute(pair[1])
	}
	return all
}

func withRemoteSpan(ctx context.Context) context.Context {
	return sqsotel.Extract(ctx, sqs.Message{Attributes: buildAttributes("traceparent", formatTraceParent("1"), "tracestate", "v=1", "baggage", "tenant=a")})
}

func newOutgoing(n int) sqs.Outgoing {
	o := sqs.Outgoing{Body: "x"}
	for i := range n {
		o = o.With(fmt.Sprint("x", i), sqs.StringAttribute("v"))
	}
	return o
}

func TestExtractPrefersAttributesThenEnvelopeThenHeader(t *testing.T) {
	formatEnvelope := func(value string) string {
		return `{"Type":"Notification","TopicArn":"arn","Message":"m","MessageAttributes":{` +
			`"traceparent":{"Type":"String","Value":"` + value + `"},"baggage":{"Type":"String","Value":"from=sns"}}}`
	}
	const header = "Root=1-33333333-333333333333333333333333;Parent=3333333333333333;Sampled=1"
	for _, c := range []struct{ attribute, body, header, expected, baggage string }{
		{formatTraceParent("1"), formatEnvelope(formatTraceParent("2")), header, "1", ""},
		{"junk", formatEnvelope(formatTraceParent("2")), header, "2", "from=sns"},
		{"junk", formatEnvelope("junk"), header, "3", "from=sns"},
		{"junk", `{"traceparent":"` + formatTraceParent("2") + `"}`, "junk", "0", ""},
	} {
		is := is.New(t)
		ctx := sqsotel.Extract(t.Context(), sqs.Message{Attributes: buildAttributes("traceparent", c.attribute), Body: c.body, TraceHeader: c.header})
		is.Equal(trace.SpanContextFromContext(ctx).TraceID().String(), strings.Repeat(c.expected, 32))
		is.Equal(baggage.FromContext(ctx).String(), c.baggage)
	}
}

func TestAttributeLimitOmitsBaggageThenStateThenParent(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		for userAttributeCount, expected := range map[int]string{7: "baggage traceparent tracestate", 8: "traceparent tracestate", 9: "traceparent", 10: ""} {
			original := newOutgoing(userAttributeCount)
			o, err := env.telemetry.Inject(withRemoteSpan(t.Context()), original)
			env.NoErr(err)
			env.Equal(strings.Join(slices.Sorted(maps.Keys(o.Attributes))[:10-userAttributeCount], " "), expected)
			env.Equal(len(o.Attributes), 10)
			env.Equal(len(original.Attributes), userAttributeCount) // the sender's map is untouched
			received := sqsotel.Extract(t.Context(), sqs.Message{Attributes: o.Attributes, TraceHeader: o.TraceHeader})
			env.Equal(trace.SpanContextFromContext(received).SpanID().String(), "1111111111111111")
		}
	})
}

func TestInjectNeverExceedsASizeLimit(t *testing.T) {
	is := is.New(t)
	telemetry, err := sqsotel.New(sqsotel.Config{MaxMessageSize: 4096})
	is.NoErr(err)
	for _, limit := range []int{4096, 256 << 10, 1 << 20} {
		body := strings.Repeat("x", limit)
		for freeBytes := range 130 {
			o, _ := telemetry.Inject(withRemoteSpan(t.Context()), sqs.Outgoing{Body: body[freeBytes:]})
			is.True(o.Size() <= limit)
			is.Equal(len(o.Attributes) > 0, freeBytes >= len("traceparentString"+formatTraceParent("1")))
			is.True(o.TraceHeader != "")
		}
	}
}

func TestInjectReplacesAForwardedContextOnlyWithItsOwn(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		old := sqs.Outgoing{Body: "x", Attributes: buildAttributes("traceparent", formatTraceParent("9"), "tracestate", "old=1"), TraceHeader: "old"}
		o, _ := env.telemetry.Inject(t.Context(), old)
		env.Equal(o, old)
		o, _ = env.telemetry.Inject(sqsotel.Extract(t.Context(), sqs.Message{Attributes: buildAttributes("traceparent", formatTraceParent("1"))}), old)
		env.Equal(o.Attributes, buildAttributes("traceparent", formatTraceParent("1")))
	})
}

func TestTracingInvalidatesNoValidMessage(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		messages := []sqs.Outgoing{
			{Body: "\x00"}, newOutgoing(0).With("empty", sqs.StringAttribute("")),
			newOutgoing(10), {Body: strings.Repeat("x", 256<<10)},
		}
		messages = append(messages, slices.Repeat([]sqs.Outgoing{{Body: "good"}}, 7)...)
		results, _ := env.newProducer().SendAll(withRemoteSpan(env.t.Context()), messages)
		for i, result := range results {
			env.Equal(errors.Is(result.Err, sqs.ErrInvalidMessage), i < 2)
		}
		env.Equal(len(env.inputQueue.Messages()), 9)
		for _, m := range env.inputQueue.Messages() {
			env.Equal(getStringValue(m.Attributes["traceparent"]) == formatTraceParent("1"), m.Body == "good")
			env.Equal(m.TraceHeader, "Root=1-11111111-111111111111111111111111;Parent=1111111111111111;Sampled=1")
		}
	})
}
