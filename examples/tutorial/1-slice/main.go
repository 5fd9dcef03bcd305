// Step 1 of docs/tutorial.md runs a pipeline over a slice.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// Order is the input of the pipeline.
type Order struct {
	ID    string
	Cents int
}

// Invoice is an order with its tax.
type Invoice struct {
	ID    string
	Cents int
}

func price(_ context.Context, order Order) (Invoice, error) {
	return Invoice{ID: order.ID, Cents: order.Cents * 120 / 100}, nil
}

func printInvoice(_ context.Context, invoice Invoice) error {
	fmt.Println(invoice.ID, invoice.Cents)
	return nil
}

func main() {
	p := stream.New()
	orders := stream.FromSlice(p, []Order{{ID: "a", Cents: 100}, {ID: "b", Cents: 250}})
	invoices := stages.Map(orders, price)
	stages.AckSink(invoices, printInvoice)

	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
