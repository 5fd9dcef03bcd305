package s3body_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func Example() {
	ctx := context.Background()
	server := sqstest.New()
	server.CreateQueue("scans", sqstest.QueueConfig{})
	client := server.Client()
	s3Client, _ := newFakeS3("scan-bodies") // in production, s3.NewFromConfig

	store, err := s3body.New(s3Client, s3body.Config{Buckets: []string{"scan-bodies"}, Remove: true})
	if err != nil {
		log.Fatal(err)
	}

	producer, err := sqs.NewProducer(client, "scans", store.Offload())
	if err != nil {
		log.Fatal(err)
	}
	if _, err := producer.Send(ctx, sqs.Outgoing{Body: strings.Repeat("x", 5_000_000)}); err != nil {
		log.Fatal(err)
	}

	p := stream.New()
	pointers := sqs.Source(p, client, "scans", sqs.Weigh(store.Weigh), sqs.WaitTime(time.Second))
	scans := stages.Map(stages.Take(pointers, 1), store.Fetch, stream.Workers(8))
	stages.AckSink(scans, func(_ context.Context, m sqs.Message) error {
		fmt.Println(len(m.Body), "bytes")
		return nil
	})
	if err := p.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: 5000000 bytes
}
