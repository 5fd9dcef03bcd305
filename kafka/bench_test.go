package kafka_test

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const benchmarkTopic = "events"

// consumeFunc runs a consumer of a new group until ctx ends.
type consumeFunc func(ctx context.Context, group string, options []kgo.Opt, handle func()) error

// BenchmarkSource compares the source with a hand-written consumer, in turns, on kfake over loopback. Both use 2 partitions,
// 200 keys and values of 1 KB. The time runs from the first job to the last.
func BenchmarkSource(b *testing.B) {
	for _, test := range []struct {
		name                              string
		job                               time.Duration
		workerCount, count, baselineCount int
		baseline                          consumeFunc
	}{
		{"5ms-jobs-against-partition-serial", 5 * time.Millisecond, 64, 20_000, 1000, consumePartitionsSerially},
		{"trivial-jobs-against-poll-loop", 0, 1, 200_000, 200_000, consumeInPollLoop},
	} {
		b.Run(test.name, func(b *testing.B) {
			options := startLoopbackCluster(b, test.count)
			consumeWithSource := func(ctx context.Context, group string, options []kgo.Opt, handle func()) error {
				p := stream.New()
				stages.AckSink(kafka.Source(p, group, []string{benchmarkTopic}, options), func(context.Context, *kgo.Record) error {
					handle()
					return nil
				}, stream.Workers(test.workerCount))
				return p.Run(ctx)
			}
			var rate, baselineRate float64
			for b.Loop() {
				baselineRate += measureRate(b, test.baseline, options, test.baselineCount, test.job)
				rate += measureRate(b, consumeWithSource, options, test.count, test.job)
			}
			b.ReportMetric(rate/float64(b.N), "records/s")
			b.ReportMetric(baselineRate/float64(b.N), "baseline-records/s")
			b.ReportMetric(rate/baselineRate, "ratio")
		})
	}
}

func startLoopbackCluster(b *testing.B, recordCount int) []kgo.Opt {
	is := is.New(b)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, benchmarkTopic))
	is.NoErr(err)
	b.Cleanup(cluster.Close)
	options := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}
	client, err := kgo.NewClient(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	is.NoErr(err)
	defer client.Close()
	records := make([]*kgo.Record, recordCount)
	for i := range records {
		records[i] = &kgo.Record{Topic: benchmarkTopic, Partition: int32(i % 2), Key: []byte(strconv.Itoa(i % 200)), Value: make([]byte, 1000)}
		_, _ = rand.Read(records[i].Value)
	}
	is.NoErr(client.ProduceSync(b.Context(), records...).FirstErr())
	return options
}

func measureRate(b *testing.B, consume consumeFunc, options []kgo.Opt, count int, job time.Duration) float64 {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var (
		start     time.Time
		startOnce sync.Once
		elapsed   time.Duration
		doneCount atomic.Int64
	)
	is.New(b).NoErr(consume(ctx, rand.Text(), options, func() {
		startOnce.Do(func() { start = time.Now() })
		if time.Sleep(job); doneCount.Add(1) == int64(count) {
			elapsed = time.Since(start)
			cancel()
		}
	}))
	return float64(count) / elapsed.Seconds()
}

func pollUntilDone(ctx context.Context, group string, options []kgo.Opt, handleFetches func(kgo.Fetches)) error {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(benchmarkTopic)}, options...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		handleFetches(client.PollFetches(ctx))
	}
	return nil
}

func consumeInPollLoop(ctx context.Context, group string, options []kgo.Opt, handle func()) error {
	return pollUntilDone(ctx, group, options, func(fetches kgo.Fetches) { fetches.EachRecord(func(*kgo.Record) { handle() }) })
}

// consumePartitionsSerially has one goroutine for each partition, which polling never keeps waiting.
func consumePartitionsSerially(ctx context.Context, group string, options []kgo.Opt, handle func()) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	queues := make([]chan *kgo.Record, 2)
	for i := range queues {
		queues[i] = make(chan *kgo.Record, 100_000)
		defer close(queues[i])
		workers.Go(func() {
			for range queues[i] {
				if ctx.Err() == nil {
					handle()
				}
			}
		})
	}
	return pollUntilDone(ctx, group, options, func(fetches kgo.Fetches) { fetches.EachRecord(func(r *kgo.Record) { queues[r.Partition] <- r }) })
}
