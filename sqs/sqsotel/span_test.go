package sqsotel_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestOneTraceRunsFromProducerThroughRelayToConsumer(t *testing.T) {
	for name, relay := range map[string]func(*testEnv) *stream.Pipeline{
		"every stage traced":   (*testEnv).newPipeline,
		"only the sink traced": func(*testEnv) *stream.Pipeline { return stream.New() },
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, func(env *testEnv) {
				out, client := env.server.CreateQueue("out", sqstest.QueueConfig{}), env.server.Client()
				env.sendMessage(withRemoteSpan(env.t.Context()), "hello")

				p := relay(env)
				outgoing := stages.Map(sqs.Source(p, client, "in"), func(context.Context, sqs.Message) (sqs.Outgoing, error) {
					return sqs.Outgoing{Body: "new"}, nil
				})
				sqs.Sink(outgoing, client, "out", sqs.BeforeSend(env.telemetry.Inject), sqs.Stage(stream.Intercept(env.telemetry.Sink("out"))))
				env.runUntilEmpty(env.t.Context(), p, env.inputQueue)

				p, tenant := env.newPipeline(), ""
				stages.AckSink(sqs.Source(p, client, "out"), func(ctx context.Context, _ sqs.Message) error {
					tenant = baggage.FromContext(ctx).Member("tenant").Value()
					return nil
				})
				env.runUntilEmpty(env.t.Context(), p, out)

				env.Equal(tenant, "a")
				for _, span := range env.spans.GetSpans() {
					env.Equal(span.SpanContext.TraceID().String(), strings.Repeat("1", 32))
				}
				first, second, last := env.findSpans("send in")[0], env.findSpans("send out")[0], env.findSpans("process out")[0]
				sender := first.SpanContext
				for _, span := range env.findSpans("process in") {
					env.Equal(span.Parent.SpanID(), first.SpanContext.SpanID())
					sender = span.SpanContext
				}
				env.Equal(second.Parent.SpanID(), sender.SpanID())
				env.Equal(last.Parent.SpanID(), second.SpanContext.SpanID())
				env.Equal([]trace.SpanKind{second.SpanKind, last.SpanKind}, []trace.SpanKind{trace.SpanKindProducer, trace.SpanKindConsumer})
				env.Equal(getSpanAttribute(last, "messaging.system.name"), "aws.sqs")
				env.Equal(getSpanAttribute(last, "messaging.message.id"), out.History()[0].ID)
				env.Equal(env.sumMetric("messaging.client.sent.messages", attribute.String("messaging.destination.name", "out")), 1.0)
			})
		})
	}
}

func TestBatchLinksToEachSender(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		env.sendMessage(env.t.Context(), "a")
		env.sendMessage(env.t.Context(), "b")
		env.inputQueue.Send("untraced")
		p := env.newPipeline()
		stages.AckSink(stages.Batch(sqs.Source(p, env.server.Client(), "in"), 3, time.Second), returnSuccess)
		env.runUntilEmpty(withRemoteSpan(env.t.Context()), p, env.inputQueue)

		batch := env.findSpans("process in")[0]
		env.Equal(getSpanAttribute(batch, "messaging.batch.message_count"), "3")
		env.True(!batch.Parent.IsValid()) // the span around Run is only a link
		env.Equal(len(batch.Links), 3)
		env.Equal(batch.Links[2].SpanContext.SpanID().String(), "1111111111111111")
		for i, sender := range env.findSpans("send in") {
			env.Equal(batch.Links[i].SpanContext.SpanID(), sender.SpanContext.SpanID())
		}
	})
}

func TestUnsampledXRayHeaderIsALinkAndTheSamplerDecides(t *testing.T) {
	const header = "Root=1-33333333-333333333333333333333333;Parent=3333333333333333"
	for flag, isParent := range map[string]bool{"": false, ";Sampled=0": false, ";Sampled=1": true} {
		runInEnv(t, func(env *testEnv) {
			env.inputQueue.Put(sqstest.Message{Body: "a", TraceHeader: header + flag})
			p := env.newPipeline()
			stages.AckSink(sqs.Source(p, env.server.Client(), "in"), returnSuccess)
			env.runUntilEmpty(env.t.Context(), p, env.inputQueue)

			span := env.findSpans("process in")[0]
			env.Equal(span.Parent.IsValid(), isParent)
			env.Equal(span.Links[0].SpanContext.SpanID().String(), "3333333333333333")
		})
	}
}

func TestFailuresAreRecordedWithoutTheBody(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		env.inputQueue.Send("secret")
		p := env.newPipeline()
		stages.AckSink(sqs.Source(p, env.server.Client(), "in"), func(_ context.Context, m sqs.Message) error {
			time.Sleep(time.Second)
			switch m.ReceiveCount {
			case 1:
				return stream.Permanent(errors.New(m.Body))
			case 2:
				panic(m.Body)
			case 3:
				runtime.Goexit()
			}
			return nil
		})
		env.runUntilEmpty(env.t.Context(), p, env.inputQueue)

		spans := env.findSpans("process in")
		env.Equal(len(spans), 4)
		for i, span := range spans {
			env.Equal(span.Status.Code == codes.Error, i < 3)
			env.True(!strings.Contains(fmt.Sprint(span.Status, span.Attributes, span.Events), "secret"))
		}
		env.Equal(getSpanAttribute(spans[0], "error.type"), "*errors.errorString")
		env.Equal(env.sumMetric("messaging.process.duration", attribute.String("sluice.stage.name", "AckSink")), 4.0)
		env.Equal(env.sumMetric("messaging.process.duration", attribute.String("error.type", "*errors.errorString")), 2.0)
	})
}

func TestSnoozeIsNotRecordedAsAnError(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		env.inputQueue.Send("a")
		p, dueAt := env.newPipeline(), time.Now().Add(5*time.Second)
		stages.AckSink(sqs.Source(p, env.server.Client(), "in"), func(context.Context, sqs.Message) error {
			if delay := time.Until(dueAt); delay > 0 {
				return stream.Snooze(delay)
			}
			return nil
		})
		env.runUntilEmpty(env.t.Context(), p, env.inputQueue)
		spans := env.findSpans("process in")
		env.Equal(len(spans), 2)
		env.Equal(spans[0].Status.Code, codes.Unset)
	})
}

func TestLocalItemGetsAnInternalChildSpan(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		p := env.newPipeline()
		stages.AckSink(stream.FromSlice(p, []int{1}), returnSuccess, stream.Name("save"))
		env.NoErr(p.Run(withRemoteSpan(env.t.Context())))
		span := env.findSpans("save")[0]
		env.Equal(span.SpanKind, trace.SpanKindInternal)
		env.Equal(span.Parent.SpanID().String(), "1111111111111111")
	})
}
