package demo

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
)

// Order is the message of the examples that follow Spring Cloud AWS's scenarios.
type Order struct {
	ID          string `json:"orderId"`
	Description string `json:"description"`
}

// CreateOrdersQueue creates "orders-queue" with a visibility timeout of five seconds, and adds orderCount orders,
// numbered from order-1.
func CreateOrdersQueue(server *sqstest.Server, orderCount int) *sqstest.Queue {
	queue := server.CreateQueue("orders-queue", sqstest.QueueConfig{Visibility: 5 * time.Second})
	for i := range orderCount {
		PutJSON(queue, "", Order{ID: fmt.Sprint("order-", i+1), Description: "a box of nails"})
	}
	return queue
}
