package sqs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func ExampleProducer() {
	ctx := context.Background()
	server := sqstest.New()
	queue := server.CreateQueue("orders", sqstest.QueueConfig{})

	producer, err := sqs.NewProducer(server.Client(), "orders")
	if err != nil {
		log.Fatal(err)
	}
	// Send waits for SQS to confirm the message.
	if _, err := producer.Send(ctx, sqs.Outgoing{Body: "first"}); err != nil {
		log.Fatal(err)
	}
	// SendAsync waits only for buffer space. With no callback, Close reports any failure.
	for i := range 99 {
		if err := producer.SendAsync(ctx, sqs.Outgoing{Body: fmt.Sprint("order ", i)}, nil); err != nil {
			log.Fatal(err)
		}
	}
	if err := producer.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(queue.Stats().Visible, "messages")
	// Output: 100 messages
}

func ExampleProducer_SendAll() {
	ctx := context.Background()
	server := sqstest.New()
	server.CreateQueue("ledger.fifo", sqstest.QueueConfig{})
	producer, err := sqs.NewProducer(server.Client(), "ledger.fifo")
	if err != nil {
		log.Fatal(err)
	}

	results, _ := producer.SendAll(ctx, []sqs.Outgoing{
		{GroupID: "ann", Body: "open"},
		{GroupID: "ann", Body: ""},
		{GroupID: "ann", Body: "close"},
		{GroupID: "bob", Body: "open"},
	})
	for _, result := range results {
		fmt.Println(result.Err)
	}
	if err := producer.Close(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// <nil>
	// sqs: invalid message: the body is empty
	// sqs: not sent, since an earlier message of its group failed: sqs: invalid message: the body is empty
	// <nil>
}

func ExampleOutgoing() {
	message := sqs.Outgoing{Body: "restock"}.With("quantity", sqs.NumberAttribute(12))
	fmt.Println(message.Size(), message.Validate())
	fmt.Println(message.With("due date", sqs.StringAttribute("soon")).Validate())
	// Output:
	// 23 <nil>
	// sqs: invalid message: attribute "due date": a name has only letters, digits, '_', '-' and '.'
}

func ExampleEncodeJSONAs() {
	type Order struct {
		ID int `json:"orderId"`
	}
	encode := sqs.EncodeJSONAs[Order]("com.example.Order")
	message, err := encode(context.Background(), Order{ID: 7})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(message.Body, message.Attributes["contentType"].Value, message.Attributes["JavaType"].Value)
	// Output: {"orderId":7} application/json com.example.Order
}

func ExampleUnwrapSNS() {
	// In a pipeline: stages.Map(messages, unwrap), ahead of the decoder.
	unwrap := sqs.UnwrapSNS("arn:aws:sns:us-east-1:123456789012:orders")

	message, err := unwrap(context.Background(), sqs.Message{Body: `{
		"Type": "Notification",
		"TopicArn": "arn:aws:sns:us-east-1:123456789012:orders",
		"Subject": "placed",
		"Message": "{\"orderId\":7}",
		"MessageAttributes": {"shop": {"Type": "String", "Value": "north"}}
	}`})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(message.Body, message.Attributes[sqs.SNSSubject].Value, message.Attributes["shop"].Value)
	// Output: {"orderId":7} placed north
}
