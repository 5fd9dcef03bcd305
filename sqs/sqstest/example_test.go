package sqstest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs/sqstest"
)

func Example() {
	server := sqstest.New()
	orders := server.CreateQueue("orders", sqstest.QueueConfig{})
	orders.Send("two teas")

	// The first delete fails, and the SDK retries it.
	server.SetFault(func(c sqstest.Call) sqstest.Fault {
		if c.Action == "DeleteMessage" && c.Nth == 1 {
			return sqstest.Fault{Code: "InternalError"}
		}
		return sqstest.Fault{}
	})

	ctx, client, url := context.Background(), server.Client(), aws.String(orders.URL())
	out, err := client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{QueueUrl: url})
	if err != nil {
		log.Fatal(err)
	}
	_, err = client.DeleteMessage(ctx, &awssqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: out.Messages[0].ReceiptHandle})
	if err != nil {
		log.Fatal(err)
	}

	order := orders.History()[0]
	for _, event := range order.Events {
		fmt.Println(order.Body, event.Kind)
	}
	fmt.Println(server.Requests().Total, "requests")
	// Output:
	// two teas sent
	// two teas received
	// two teas deleted
	// 3 requests
}
