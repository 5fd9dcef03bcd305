package pgstore_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

// costMeter is a store in an empty schema. It counts the calls of add in its stages.
type costMeter struct {
	*is.I
	ctx      context.Context
	pool     *pgxpool.Pool
	store    window.Store
	addCount int
}

func newCostMeter(b *testing.B) *costMeter {
	m := &costMeter{I: is.New(b), ctx: b.Context(), pool: pgtest.OpenPool(b, pgtest.CreateSchema(b))}
	store, err := pgstore.New(m.ctx, m.pool)
	m.NoErr(err)
	m.store = store
	return m
}

// sumCounts runs a stage on events, and returns the sum of its results.
func (m *costMeter) sumCounts(spec window.Spec, events []event) (total int) {
	addEvent := func(count int, _ event) int {
		m.addCount++
		return count + 1
	}
	p := stream.New()
	counts := window.Aggregate(stream.FromSlice(p, events), spec, event.GetKey, event.GetTime, addEvent, func(a, b int) int { return a + b },
		window.InStore(m.store), stream.Name("counts"), window.IdentifyBy(event.GetID))
	stages.AckSink(counts, func(_ context.Context, r window.Result[string, int]) error {
		total += r.Value
		return nil
	})
	m.NoErr(p.Run(m.ctx))
	return total
}

func (m *costMeter) getWALPosition() (position float64) {
	m.NoErr(m.pool.QueryRow(m.ctx, "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8").Scan(&position))
	return position
}

// BenchmarkRevision times a whole run that stores one late input and emits the revision of its window.
func BenchmarkRevision(b *testing.B) {
	for _, memberCount := range []int{100, 100_000} {
		b.Run(fmt.Sprint("members=", memberCount), func(b *testing.B) {
			m, spec, events := newCostMeter(b), window.Tumbling(time.Minute), generateEvents("", memberCount, 1)
			m.sumCounts(spec, events)
			m.addCount = 0
			for late, count := events[0], memberCount+1; b.Loop(); count++ {
				late.ID = strconv.Itoa(count)
				m.Equal(m.sumCounts(spec, []event{late}), count)
			}
			b.ReportMetric(float64(m.addCount)/float64(b.N), "adds/op")
		})
	}
}

// BenchmarkSliding spreads the inputs of one key over a day, and emits every window. Nothing else may write to the server.
func BenchmarkSliding(b *testing.B) {
	for _, inputCount := range []int{100, 10_000} {
		b.Run(fmt.Sprint("inputs=", inputCount), func(b *testing.B) {
			events := generateEvents("", inputCount, 1)
			for i := range events {
				events[i].Time = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(i) * 24 * time.Hour / time.Duration(inputCount))
			}
			for b.Loop() {
				m := newCostMeter(b)
				start := m.getWALPosition()
				m.sumCounts(window.Sliding(24*time.Hour, time.Minute), events)
				b.ReportMetric((m.getWALPosition()-start)/float64(inputCount), "WAL-B/input")
				b.ReportMetric(float64(m.addCount)/float64(inputCount), "adds/input")
			}
		})
	}
}

// BenchmarkKafkaKeys measures how fast records from kfake are stored, from the first until the last or for three seconds.
func BenchmarkKafkaKeys(b *testing.B) {
	for _, keyCount := range []int{1, 2000} {
		b.Run(fmt.Sprint("keys=", keyCount), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(measureKafkaRate(newCostMeter(b), keyCount), "inputs/s")
			}
		})
	}
}

func measureKafkaRate(m *costMeter, keyCount int) float64 {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))
	defer cluster.Close()
	options := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}
	client, err := kgo.NewClient(options...)
	m.NoErr(err)
	defer client.Close()
	var records []*kgo.Record
	for i := range benchmarkEventCount {
		records = append(records, &kgo.Record{Topic: "events", Key: []byte(strconv.Itoa(i % keyCount))})
	}
	m.NoErr(client.ProduceSync(m.ctx, records...).FirstErr())

	p, now := stream.New(), time.Now()
	var start atomic.Pointer[time.Time]
	events := stages.Map(kafka.Source(p, "group", []string{"events"}, options), func(_ context.Context, r *kgo.Record) (event, error) {
		if r.Offset == 0 {
			start.Store(new(time.Now()))
		}
		return event{ID: strconv.Itoa(int(r.Offset)), Key: string(r.Key), Time: now}, nil
	})
	results := window.Collect(events, window.Tumbling(time.Hour), event.GetKey, event.GetTime, window.InStore(m.store), stream.Name("w"))
	stages.AckSink(results, func(context.Context, window.Result[string, []event]) error { return nil })
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	for ; ; time.Sleep(10 * time.Millisecond) {
		writer := p.Snapshot().Stages[2]
		if storedCount := int(writer.In) - writer.Holding; storedCount > 0 && (storedCount == benchmarkEventCount && writer.Holding == 0 || time.Since(*start.Load()) > 3*time.Second) {
			rate := float64(storedCount) / time.Since(*start.Load()).Seconds()
			cancel()
			m.NoErr(<-result)
			return rate
		}
	}
}
