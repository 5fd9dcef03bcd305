// Ingest is an HTTP service that stores the readings of concurrent requests in batches. It answers each request only when its
// reading is stored, or with the reason why it was not.
//
// By default it sends itself a few requests and exits. With -port it serves on loopback until it is interrupted:
//
//	go run ./examples/ingest -port 8080
//	curl -i -d '{"meter": "m-1", "wattHours": 5}' http://127.0.0.1:8080/readings
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/demo"
)

var port = flag.Int("port", 0, "the loopback port to serve on until interrupted; by default the example sends itself sample requests")

var sampleBodies = []string{
	`{"meter": "m-1", "wattHours": 5}`,
	`{"meter": "m-2", "wattHours": 7}`,
	`{"meter": "m-3", "wattHours": -1}`,
	`{"meter": `,
}

func main() {
	flag.Parse()
	demo.RunMain(runExample)
}

func runExample(ctx context.Context, logger *log.Logger) error {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", *port))
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String() + "/readings"
	logger.Printf("serving POST %s", url)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var group errgroup.Group
	group.Go(func() error { return serveReadings(ctx, listener, newStore(logger)) })
	if *port == 0 {
		group.Go(func() error {
			defer cancel()
			return postSamples(url, logger)
		})
	}
	return group.Wait()
}

// newStore returns a simulated database, which rejects a whole batch if one of its rows violates a constraint.
func newStore(logger *log.Logger) storeFunc {
	return func(_ context.Context, batch []reading) error {
		for _, r := range batch {
			if r.WattHours < 0 {
				return fmt.Errorf("%w: wattHours is %d, but must not be negative", errConstraint, r.WattHours)
			}
		}
		logger.Printf("stored %v", batch)
		return nil
	}
}

// postSamples posts the sample bodies concurrently, and prints the status of each response.
func postSamples(url string, logger *log.Logger) error {
	// The server's shutdown would wait for a pooled connection that was opened but never used.
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	var group errgroup.Group
	for _, body := range sampleBodies {
		group.Go(func() error {
			response, err := client.Post(url, "application/json", strings.NewReader(body))
			if err != nil {
				return err
			}
			logger.Printf("%s for %s", response.Status, body)
			return response.Body.Close()
		})
	}
	return group.Wait()
}
