package broker_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

const driverRoundTrip = 2 * time.Millisecond

type storedRow struct {
	brokertest.Message
	attempt, token int
	visibleAt      time.Time
}

type rowReceipt struct {
	row   *storedRow
	token int
}

type rowEntries = []broker.Entry[rowReceipt]

// tableDriver is a queue in memory that withholds a key while any of its rows is hidden.
type tableDriver struct {
	mu         sync.Mutex
	rows       []*storedRow
	callCounts map[string]int
	faults     map[string]error // by operation
}

func newTableDriver(messageCount int) *tableDriver {
	d := &tableDriver{callCounts: map[string]int{}, faults: map[string]error{}}
	for i := range messageCount {
		d.rows = append(d.rows, &storedRow{Body: strconv.Itoa(i)})
	}
	return d
}

func (d *tableDriver) addMessages(messages []brokertest.Message) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, message := range messages {
		d.rows = append(d.rows, &storedRow{Message: message})
	}
	return nil
}

func (d *tableDriver) setFault(operation string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faults[operation] = err
}

func (d *tableDriver) countCalls(operation string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.callCounts[operation]
}

func (d *tableDriver) countRows() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.rows)
}

func (d *tableDriver) runCall(operation string, call func()) error {
	time.Sleep(driverRoundTrip)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.callCounts[operation]++; d.faults[operation] == nil {
		call()
	}
	return d.faults[operation]
}

func (d *tableDriver) Receive(_ context.Context, request *broker.Request) (deliveries []*broker.Delivery[string, rowReceipt], err error) {
	err = d.runCall("receive", func() {
		now, lockedKeys := time.Now(), map[string]bool{}
		for _, row := range d.rows {
			lockedKeys[row.Key] = lockedKeys[row.Key] || row.Key != "" && row.visibleAt.After(now)
		}
		for _, row := range d.rows {
			if len(deliveries) < request.MaxCount && !lockedKeys[row.Key] && !row.visibleAt.After(now) {
				row.attempt, row.token, row.visibleAt = row.attempt+1, row.token+1, now.Add(request.LeaseDuration)
				deliveries = append(deliveries, &broker.Delivery[string, rowReceipt]{
					Value: row.Body, ID: row.Body, Key: row.Key, Attempt: row.attempt, Size: len(row.Body), Receipt: rowReceipt{row, row.token},
				})
			}
		}
	})
	return deliveries, err
}

func (d *tableDriver) updateRows(operation string, entries rowEntries, update func(*storedRow)) error {
	return d.runCall(operation, func() {
		for i, entry := range entries {
			if row := entry.Receipt.row; row.token == entry.Receipt.token {
				row.visibleAt = time.Now().Add(entry.Delay)
				update(row)
			} else {
				entries[i].Err = fmt.Errorf("token %d: %w", entry.Receipt.token, broker.ErrLeaseLost)
			}
		}
	})
}

func (d *tableDriver) Extend(_ context.Context, entries rowEntries) error {
	return d.updateRows("extend", entries, func(*storedRow) {})
}

func (d *tableDriver) Release(_ context.Context, entries rowEntries) error {
	return d.updateRows("release", entries, func(row *storedRow) { row.token++ })
}

func (d *tableDriver) Defer(_ context.Context, entries rowEntries) error {
	return d.updateRows("defer", entries, func(row *storedRow) { row.token, row.attempt = row.token+1, row.attempt-1 })
}

func (d *tableDriver) Acknowledge(_ context.Context, entries rowEntries) error {
	return d.updateRows("acknowledge", entries, func(row *storedRow) {
		row.token++
		d.rows = slices.DeleteFunc(d.rows, func(other *storedRow) bool { return other == row })
	})
}

func (d *tableDriver) addSource(p *stream.Pipeline, hasKeys bool, config broker.DriverConfig) stream.Stream[string] {
	sourceConfig := broker.Config{Kind: "table", CanHold: true, HasKeys: hasKeys}
	if hasKeys {
		sourceConfig.Redelivery = broker.Ordered
	}
	source, output := broker.NewSource[string](p, sourceConfig)
	config.PollInterval = time.Second
	source.Serve(d, config)
	return output
}

// startPipeline runs p in the background. stop drains it, and returns the result of Run.
func startPipeline(ctx context.Context, p *stream.Pipeline) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	return func() error {
		cancel()
		return <-result
	}
}

func newSilentPipeline() *stream.Pipeline {
	return stream.New(stream.Logger(slog.New(slog.DiscardHandler)))
}
