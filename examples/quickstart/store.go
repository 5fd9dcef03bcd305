package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/sluice/sluice/sqs"
)

// idleTimeout is how long the run continues when no order is deleted.
const idleTimeout = 15 * time.Second

var errOrdersMissing = errors.New("the remaining orders were not received: use a queue that has no other consumer")

// invoiceStore simulates a database. It also prints progress, and cancels the run when every order is deleted.
type invoiceStore struct {
	logger    *log.Logger
	startTime time.Time
	cancelRun context.CancelCauseFunc
	idleTimer *time.Timer

	mu                                   sync.Mutex
	deletedIDs                           map[string]bool // a set, since a message can be delivered twice
	invoiceCount, batchCount, totalCents int
}

// newInvoiceStore also returns a context that is canceled when every order is deleted, or after idleTimeout.
func newInvoiceStore(ctx context.Context, logger *log.Logger, queue string) (context.Context, *invoiceStore) {
	logger.Printf("sent %d orders to %s", orderCount, queue)
	ctx, cancelRun := context.WithCancelCause(ctx)
	idleTimer := time.AfterFunc(idleTimeout, func() { cancelRun(errOrdersMissing) })
	return ctx, &invoiceStore{logger: logger, startTime: time.Now(), cancelRun: cancelRun, idleTimer: idleTimer, deletedIDs: map[string]bool{}}
}

func (s *invoiceStore) saveInvoices(_ context.Context, batch []invoice) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batchCount++
	for _, item := range batch {
		s.invoiceCount++
		s.totalCents += item.Cents
	}
	return nil
}

func (s *invoiceStore) recordDelete(m sqs.Message, err error) {
	if err != nil {
		s.cancelRun(fmt.Errorf("deleting an order: %w", err))
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deletedIDs[m.ID] = true
	s.idleTimer.Reset(idleTimeout)
	if len(s.deletedIDs)%(orderCount/5) == 0 {
		s.logger.Printf("%5d of %d done", len(s.deletedIDs), orderCount)
	}
	if len(s.deletedIDs) == orderCount {
		s.cancelRun(nil)
	}
}

// printSummary is called when Run has returned runErr. It returns runErr, joined with any error that canceled ctx.
func (s *invoiceStore) printSummary(ctx context.Context, runErr error) error {
	s.idleTimer.Stop()
	s.cancelRun(nil)
	s.logger.Printf("saved %d invoices worth $%.2f in %d batches", s.invoiceCount, float64(s.totalCents)/100, s.batchCount)
	s.logger.Printf("deleted %d orders and left %d, in %.1f s", len(s.deletedIDs), orderCount-len(s.deletedIDs), time.Since(s.startTime).Seconds())
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return errors.Join(runErr, cause)
	}
	return runErr
}
