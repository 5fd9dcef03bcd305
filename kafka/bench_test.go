package kafka_test

import (
	"context"
	"crypto/rand"
	"hash/maphash"
	mathrand "math/rand/v2"
	"slices"
	"sort"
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

const (
	benchmarkTopic   = "events"
	benchmarkWorkers = 64
	jobDuration      = 5 * time.Millisecond
)

// workload is a backlog of records with values of 1 KB.
type workload struct {
	name                        string
	partitionCount, recordCount int
	getKey                      func(index int) int
}

// listWorkloads returns backlogs that ideally take about two seconds each.
func listWorkloads() []workload {
	random := mathrand.New(mathrand.NewPCG(1, 2))
	weights := make([]float64, 1000) // cumulative, of a Zipf distribution with the exponent 1, whose first key has 13%
	for i := range weights {
		weights[i] = weights[max(0, i-1)] + 1/float64(i+1)
	}
	getZipfKey := func(int) int { return sort.SearchFloat64s(weights, random.Float64()*weights[len(weights)-1]) }
	getHotKey := func(index int) int { return index * min(1, index%10) } // a tenth has the key 0, and every other key is unique
	getUniformKey := func(int) int { return random.IntN(10_000) }
	var workloads []workload
	for _, partitionCount := range []int{2, 48, 200} {
		workloads = append(workloads, workload{"zipf", partitionCount, 3000, getZipfKey}, workload{"hot-key", partitionCount, 4000, getHotKey},
			workload{"uniform", partitionCount, 24_000, getUniformKey})
	}
	return append(workloads, workload{"key-per-partition", 48, 19_200, func(index int) int { return index % 48 }},
		workload{"key-per-partition", 200, 24_000, func(index int) int { return index % 200 }})
}

// consumeFunc runs a consumer until ctx ends.
type consumeFunc func(ctx context.Context, group string, options []kgo.Opt, handle func(*kgo.Record)) error

// BenchmarkSource runs 5 ms jobs on 64 workers, from kfake over loopback in the same process, and reports these metrics:
//
//   - of-ideal is the rate over the highest that the keys allow, which the busiest key or the workers limit.
//   - x-serial is the rate over that of one loop for each partition, of which 64 run at once.
//   - x-hashed, for Zipf keys, is the rate over that of 64 workers that are chosen by a hash of the key.
//   - %repeated is what a second consumer repeats of the records that the first has done before a drain at half of the backlog.
func BenchmarkSource(b *testing.B) {
	for _, w := range listWorkloads() {
		b.Run(w.name+"/partitions="+strconv.Itoa(w.partitionCount), func(b *testing.B) {
			options, busiestKeyCount := startLoopbackCluster(b, w)
			consume := newSourceConsumer(benchmarkWorkers)
			// With few partitions the serial loops would take a minute, at a constant rate.
			serialCount := min(w.recordCount, w.partitionCount*400)
			var rate, idealRate, serialRate, hashedRate, repeatedShare float64
			for b.Loop() {
				serialRate += measureRate(b, newQueueConsumer(w.partitionCount, func(r *kgo.Record) int { return int(r.Partition) }), options, serialCount, jobDuration)
				if seed := maphash.MakeSeed(); w.name == "zipf" {
					getWorker := func(r *kgo.Record) int { return int(maphash.Bytes(seed, r.Key) % benchmarkWorkers) }
					hashedRate += measureRate(b, newQueueConsumer(benchmarkWorkers, getWorker), options, w.recordCount, jobDuration)
				}
				rate += measureRate(b, consume, options, w.recordCount, jobDuration)
				idealRate += float64(w.recordCount) / float64(max(busiestKeyCount, w.recordCount/benchmarkWorkers)) / measureJobDuration().Seconds()
				repeatedShare += measureRepeatedShare(b, consume, options, w.recordCount)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate/float64(b.N), "records/s")
			b.ReportMetric(rate/idealRate, "of-ideal")
			b.ReportMetric(rate/serialRate, "x-serial")
			if hashedRate > 0 {
				b.ReportMetric(rate/hashedRate, "x-hashed")
			}
			b.ReportMetric(100*repeatedShare/float64(b.N), "%repeated")
		})
	}
}

// BenchmarkTrivialJobs compares one worker that does nothing with a bare poll loop.
func BenchmarkTrivialJobs(b *testing.B) {
	w := workload{partitionCount: 2, recordCount: 200_000, getKey: func(index int) int { return index % 200 }}
	options, _ := startLoopbackCluster(b, w)
	var rate, baselineRate float64
	for b.Loop() {
		baselineRate += measureRate(b, pollUntilDone, options, w.recordCount, 0)
		rate += measureRate(b, newSourceConsumer(1), options, w.recordCount, 0)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate/float64(b.N), "records/s")
	b.ReportMetric(rate/baselineRate, "x-poll-loop")
}

func startLoopbackCluster(b *testing.B, w workload) (options []kgo.Opt, busiestKeyCount int) {
	is := is.New(b)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(w.partitionCount), benchmarkTopic))
	is.NoErr(err)
	b.Cleanup(cluster.Close)
	options = []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}
	client, err := kgo.NewClient(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	is.NoErr(err)
	defer client.Close()
	records, keyCounts := make([]*kgo.Record, w.recordCount), map[int]int{}
	for i := range records {
		key := w.getKey(i)
		keyCounts[key]++
		busiestKeyCount = max(busiestKeyCount, keyCounts[key])
		records[i] = &kgo.Record{Topic: benchmarkTopic, Partition: int32(key % w.partitionCount), Key: []byte(strconv.Itoa(key)), Value: make([]byte, 1000)}
		_, _ = rand.Read(records[i].Value)
	}
	is.NoErr(client.ProduceSync(b.Context(), records...).FirstErr())
	return options, busiestKeyCount
}

// measureJobDuration returns how long a job really takes in an idle process, since a sleep overruns.
func measureJobDuration() time.Duration {
	durations := make([]time.Duration, 21)
	for i := range durations {
		start := time.Now()
		time.Sleep(jobDuration)
		durations[i] = time.Since(start)
	}
	slices.Sort(durations)
	return durations[len(durations)/2]
}

// measureRate times a new group from the start of its first job to the end of job number count.
func measureRate(b *testing.B, consume consumeFunc, options []kgo.Opt, count int, job time.Duration) float64 {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var (
		start     time.Time
		startOnce sync.Once
		elapsed   time.Duration
		doneCount atomic.Int64
	)
	is.New(b).NoErr(consume(ctx, rand.Text(), options, func(*kgo.Record) {
		startOnce.Do(func() { start = time.Now() })
		if time.Sleep(job); doneCount.Add(1) == int64(count) {
			elapsed = time.Since(start)
			cancel()
		}
	}))
	return float64(count) / elapsed.Seconds()
}

func measureRepeatedShare(b *testing.B, consume consumeFunc, options []kgo.Opt, recordCount int) float64 {
	var (
		mu        sync.Mutex
		isDone    = map[[2]int64]bool{}
		callCount int
	)
	group := rand.Text()
	consumeUntil := func(doneCount int, job time.Duration) {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		is.New(b).NoErr(consume(ctx, group, options, func(r *kgo.Record) {
			time.Sleep(job)
			mu.Lock()
			defer mu.Unlock()
			callCount++
			if isDone[[2]int64{int64(r.Partition), r.Offset}] = true; len(isDone) == doneCount {
				cancel()
			}
		}))
	}
	consumeUntil(recordCount/2, jobDuration)
	firstCount := callCount
	consumeUntil(recordCount, 0)
	return float64(callCount-recordCount) / float64(firstCount)
}

func newSourceConsumer(workerCount int) consumeFunc {
	return func(ctx context.Context, group string, options []kgo.Opt, handle func(*kgo.Record)) error {
		p := stream.New()
		stages.AckSink(kafka.Source(p, group, []string{benchmarkTopic}, options), func(_ context.Context, r *kgo.Record) error {
			handle(r)
			return nil
		}, stream.Workers(workerCount))
		return p.Run(ctx)
	}
}

// newQueueConsumer returns a consumer with one goroutine for each queue. A queue holds the whole backlog, so polling never waits.
func newQueueConsumer(queueCount int, getQueue func(*kgo.Record) int) consumeFunc {
	return func(ctx context.Context, group string, options []kgo.Opt, handle func(*kgo.Record)) error {
		var workers sync.WaitGroup
		defer workers.Wait()
		queues, permits := make([]chan *kgo.Record, queueCount), make(chan struct{}, benchmarkWorkers)
		for i := range queues {
			queues[i] = make(chan *kgo.Record, 24_000)
			defer close(queues[i])
			workers.Go(func() {
				for r := range queues[i] {
					if permits <- struct{}{}; ctx.Err() == nil {
						handle(r)
					}
					<-permits
				}
			})
		}
		return pollUntilDone(ctx, group, options, func(r *kgo.Record) { queues[getQueue(r)] <- r })
	}
}

func pollUntilDone(ctx context.Context, group string, options []kgo.Opt, handle func(*kgo.Record)) error {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(benchmarkTopic)}, options...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(handle)
	}
	return nil
}
