//go:build synctests

package simtest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

const topic = "events"

var replayStart = time.Date(1999, 12, 31, 0, 0, 0, 0, time.UTC)

// startCluster returns the options of a client for a new cluster, whose topic has records.
func startCluster(t *testing.T, partitionCount int32, records []*kgo.Record) []kgo.Opt {
	is, network := is.New(t), new(kfake.VirtualNetwork)
	cluster := kfake.MustCluster(kfake.ListenFn(network.Listen), kfake.Ports(9092), kfake.SeedTopics(partitionCount, topic))
	t.Cleanup(cluster.Close)
	options := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.Dialer(network.DialContext)}
	client, err := kgo.NewClient(append(options, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	is.NoErr(err)
	defer client.Close()
	is.NoErr(client.ProduceSync(t.Context(), records...).FirstErr())
	return options
}

// generateRecords returns count records of one key for each partition, a second apart.
func generateRecords(partitionCount int32, count int, start time.Time) (records []*kgo.Record) {
	for partition := range partitionCount {
		for i := range count {
			records = append(records, &kgo.Record{Partition: partition, Key: []byte(strconv.Itoa(int(partition))), Timestamp: start.Add(time.Duration(i) * time.Second)})
		}
	}
	return records
}

// countRecords consumes for a minute, with a delay for each record, and returns the count of each result.
func countRecords(t *testing.T, options []kgo.Opt, group string, store window.Store, size, delay time.Duration) (counts []int) {
	p := newPipeline()
	times := stages.Map(kafka.Source(p, group, []string{topic}, options), func(_ context.Context, r *kgo.Record) (time.Time, error) {
		time.Sleep(delay)
		return r.Timestamp, nil
	})
	results := window.Aggregate(times, window.Tumbling(size), func(time.Time) string { return "all" }, func(t time.Time) time.Time { return t },
		func(count int, _ time.Time) int { return count + 1 }, nil, window.InStore(store), stream.Name("counts"))
	stages.AckSink(results, func(_ context.Context, r window.Result[string, int]) error {
		counts = append(counts, r.Value)
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(time.Minute, cancel)
	is.New(t).NoErr(p.Run(ctx))
	return counts
}

func TestARecordHasOneIdentityInEveryGroupButNotInARecreatedTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, store, options := is.New(t), memstore.New(), startCluster(t, 1, generateRecords(1, 100, replayStart))
		is.Equal(countRecords(t, options, "first", store, time.Hour, 0), []int{100})
		is.Equal(len(countRecords(t, options, "second", store, time.Hour, 0)), 0)
		options = startCluster(t, 1, generateRecords(1, 60, replayStart.Add(10*time.Minute)))
		is.Equal(countRecords(t, options, "first", store, time.Hour, 0), []int{160})
	})
}

func TestAReplayOfManyPartitionsEmitsEachWindowOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := startCluster(t, 12, generateRecords(12, 1000, replayStart))
		counts := countRecords(t, options, "replay", memstore.New(), 10*time.Second, 3*time.Millisecond)
		is.New(t).Equal(fmt.Sprint(counts), fmt.Sprint(slices.Repeat([]int{120}, 100)))
	})
}

// writeCounter counts the transactions that insert members.
type writeCounter struct {
	storage.Store
	writeCount atomic.Int64
}

func (s *writeCounter) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (int, error) {
	if len(request.Members) > 0 {
		s.writeCount.Add(1)
	}
	return s.Store.Transact(ctx, stage, request, plan)
}

func TestTheRecordsOfOneKeyShareTransactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, store := is.New(t), &writeCounter{Store: memstore.New()}
		is.Equal(countRecords(t, startCluster(t, 1, generateRecords(1, 500, replayStart)), "group", store, time.Hour, 0), []int{500})
		t.Logf("%d transactions", store.writeCount.Load())
		is.True(store.writeCount.Load() <= 10)
	})
}
