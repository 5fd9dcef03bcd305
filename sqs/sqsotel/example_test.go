package sqsotel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqsotel"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func Example() {
	ctx := context.Background()
	server := sqstest.New()
	server.CreateQueue("orders", sqstest.QueueConfig{})
	client := server.Client()

	exporter := tracetest.NewInMemoryExporter()
	telemetry, err := sqsotel.New(sqsotel.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))})
	if err != nil {
		log.Fatal(err)
	}

	producer, err := sqs.NewProducer(client, "orders", sqs.BeforeSend(telemetry.Inject))
	if err != nil {
		log.Fatal(err)
	}
	err = telemetry.Send(ctx, "orders", func(ctx context.Context) error {
		_, err := producer.Send(ctx, sqs.Outgoing{Body: "two apples"})
		return err
	})
	if err != nil {
		log.Fatal(err)
	}

	p := stream.New(stream.Name("shop"), stream.Intercept(telemetry.Process))
	orders := stages.Take(sqs.Source(p, client, "orders", sqs.WaitTime(time.Second)), 1)
	stages.AckSink(orders, func(context.Context, sqs.Message) error { return nil })
	if _, err := telemetry.Observe(p); err != nil {
		log.Fatal(err)
	}
	if err := p.Run(ctx); err != nil {
		log.Fatal(err)
	}

	spans := exporter.GetSpans()
	fmt.Println(spans[0].Name, "is the parent of", spans[1].Name+":", spans[1].Parent.SpanID() == spans[0].SpanContext.SpanID())
	// Output: send orders is the parent of process orders: true
}
