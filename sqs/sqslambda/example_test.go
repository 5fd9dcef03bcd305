package sqslambda_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleNewHandler() {
	type Order struct{ Cents int }
	handler := sqslambda.NewHandler(func(messages stream.Stream[sqs.Message]) {
		stages.AckSink(stages.Map(messages, sqs.JSON[Order]), func(_ context.Context, order Order) error {
			if order.Cents < 0 {
				return errors.New("the amount is negative")
			}
			return nil
		})
	}, sqslambda.ReportBatchItemFailures())

	// A function's main passes the handler to lambda.Start. A test calls it directly.
	response, err := handler(context.Background(), events.SQSEvent{Records: []events.SQSMessage{
		{MessageId: "first", Body: `{"Cents": 250}`},
		{MessageId: "second", Body: `{"Cents": -1}`},
	}})
	fmt.Println(response.BatchItemFailures, err)
	// Output: [{second}] <nil>
}
