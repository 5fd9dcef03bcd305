// Steps 5 and 6 of docs/tutorial.md test a pipeline, and run it as a service on the queues orders and orders-dead of the
// standard AWS configuration. The variables PROBE_ADDRESS and PAGE_ADDRESS replace the default addresses.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/service"
)

func main() {
	ctx := context.Background()
	cfg, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		log.Fatal(err)
	}
	p := newPipeline(awssqs.NewFromConfig(cfg), save)
	os.Exit(service.Run(ctx, service.Config{Address: os.Getenv("PROBE_ADDRESS"), PageAddress: os.Getenv("PAGE_ADDRESS")}, p))
}

func save(_ context.Context, invoices []Invoice) error {
	fmt.Println("saved", invoices)
	return nil
}
