// Warehouse loads rows in batches into a store that rejects some of them. The valid rows of a batch are loaded once and
// their messages deleted. A locked row is retried locally, and an invalid row is moved to the dead-letter queue.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type row struct {
	ID       int `json:"id"`
	Quantity int `json:"quantity"`
}

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	client := server.Client()
	queue := server.CreateQueue("rows", sqstest.QueueConfig{})
	deadLetterQueue := server.CreateQueue("rows-dead", sqstest.QueueConfig{})
	for id := range 500 {
		demo.PutJSON(queue, "", row{ID: id, Quantity: id % 250})
	}
	db := &warehouse{lockedIDs: map[int]bool{7: true, 123: true, 480: true}}

	p := stream.New(stream.Intercept(sqs.DeadLetter(client, deadLetterQueue.Name(), 5)))
	messages := sqs.Source(p, client, queue.Name(), sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	rows := stages.Map(messages, sqs.JSON[row])
	batches := stages.Batch(rows, 100, 500*time.Millisecond)
	stages.AckSink(batches, db.loadRows, stream.Intercept(stages.Retry(3, 50*time.Millisecond)))

	err := p.Run(ctx)
	logger.Printf("loaded %d rows in %d calls, and left %d on the queue", db.rowCount, db.callCount, len(queue.Messages()))
	for _, m := range deadLetterQueue.Messages() {
		logger.Printf("dead letter %s", m.Body)
	}
	return err
}

// warehouse returns a result for each row. For a store that fails the whole batch, stages.Bisect finds the invalid rows.
type warehouse struct {
	lockedIDs           map[int]bool // rows that fail once
	rowCount, callCount int
}

func (w *warehouse) loadRows(_ context.Context, batch []row) error {
	w.callCount++
	errorsByIndex := map[int]error{}
	for i, r := range batch {
		switch {
		case r.Quantity < 1:
			errorsByIndex[i] = stream.Permanent(errors.New("the quantity must be positive"))
		case w.lockedIDs[r.ID]:
			delete(w.lockedIDs, r.ID)
			errorsByIndex[i] = errors.New("the row is locked")
		default:
			w.rowCount++
		}
	}
	return stream.Partial(errorsByIndex) // nil if there are none
}
