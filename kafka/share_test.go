//go:build synctests

package kafka_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stream"
)

// newSlowHandler returns a handler that takes 5 ms.
func newSlowHandler(done *recordLog) handler {
	return func(ctx context.Context, r *kgo.Record) error {
		time.Sleep(5 * time.Millisecond)
		return done.add(ctx, r)
	}
}

// buildSkewedKeys returns count keys, of which every tenth is "hot", and every tenth is none.
func buildSkewedKeys(count int) []string {
	keys := buildKeys(count, count)
	for i := 0; i+5 < count; i += 10 {
		keys[i], keys[i+5] = "hot", ""
	}
	return keys
}

func TestEveryPartitionGetsItsShareOfABacklog(t *testing.T) {
	for _, partitionCount := range []int32{48, 200} {
		t.Run(fmt.Sprint("partitions=", partitionCount), func(t *testing.T) {
			runWithCluster(t, partitionCount, func(c *cluster) {
				const recordCount = 100
				for partition := range partitionCount {
					c.put(partition, buildKeys(recordCount, 1)...)
				}
				var done recordLog
				c.startHandler(consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight(1000)}}, int(partitionCount), newSlowHandler(&done))
				c.waitUntil("a record is done", func() bool { return done.count() > 0 })
				time.Sleep(recordCount * 5 * time.Millisecond * 11 / 10)
				c.Equal(done.count(), recordCount*int(partitionCount))
			})
		})
	}
}

func TestManyBlockedPartitionsDoNotStopAnother(t *testing.T) {
	runWithCluster(t, 31, func(c *cluster) {
		for partition := range int32(30) {
			c.put(partition, buildKeys(500, 1)...)
		}
		config := consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight(300), kafka.MaxBytes(200_000)}}
		member := c.startHandler(config, 31, func(ctx context.Context, r *kgo.Record) error {
			if r.Partition < 30 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		time.Sleep(10 * time.Second)
		c.put(30, buildKeys(100, 10)...)
		c.waitForCommit(30, 100)
		c.True(member.getCounter("backlog_in_flight") <= 300)
	})
}

// fetchCounter is a client hook that counts the records in the brokers' responses.
type fetchCounter struct{ recordCount atomic.Int64 }

func (f *fetchCounter) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	f.recordCount.Add(int64(batch.NumRecords))
}

func TestABacklogAboveMaxBytesIsRarelyFetchedAgain(t *testing.T) {
	for _, partitionCount := range []int32{4, 8} { // the partitions after the fourth are empty
		t.Run(fmt.Sprint("partitions=", partitionCount), func(t *testing.T) {
			runWithCluster(t, partitionCount, func(c *cluster) {
				const batchCount, batchSize, recordCount = 800, 10, 8000
				random := rand.NewChaCha8([32]byte{})
				for i := range int32(batchCount) {
					records := make([]*kgo.Record, batchSize)
					for j := range records {
						records[j] = &kgo.Record{Topic: inputTopic, Partition: i % 4, Value: make([]byte, 1000)}
						_, _ = random.Read(records[j].Value[:200]) // the zeros after it are compressed
					}
					c.NoErr(c.client.ProduceSync(c.t.Context(), records...).FirstErr())
				}
				var (
					done    recordLog
					fetched fetchCounter
				)
				c.startHandler(consumerConfig{
					sourceOptions: []stream.Option{kafka.MaxInFlight(40), kafka.MaxBytes(2 << 20)},
					clientOptions: []kgo.Opt{kgo.WithHooks(&fetched)},
				}, 1, newSlowHandler(&done))
				c.waitUntil("all records are done", func() bool { return done.count() == recordCount })
				c.t.Log("fetched records:", fetched.recordCount.Load())
				c.True(fetched.recordCount.Load() <= recordCount*5/3) // the first response, whose compression is unknown, is too large
			})
		})
	}
}

func TestAHotKeyKeepsUpWithTheOthers(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildSkewedKeys(5000)...)
		var done recordLog
		c.startHandler(consumerConfig{}, 8, newSlowHandler(&done))
		c.waitUntil("most records are done", func() bool { return done.count() >= 3600 })
		c.t.Log("calls of the hot key:", len(done.listOffsets("hot")), "of", done.count())
		c.True(len(done.listOffsets("hot")) >= done.count()/20)
	})
}

func TestRestartsRepeatNothingThatIsDoneAfterTheCommit(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildSkewedKeys(6000)...)
		var done recordLog
		// With a small limit, a consumer stops before it has fetched all that its predecessor has done.
		for i, maxBytes := range []int{128 << 20, 20_000, 20_000, 128 << 20} {
			startCount := done.count()
			member := c.startHandler(consumerConfig{sourceOptions: []stream.Option{kafka.MaxBytes(maxBytes)}}, 64, newSlowHandler(&done))
			c.waitUntil("some records are done", func() bool { return done.count() > startCount+[]int{3000, 20, 20, 20}[i] })
			c.NoErr(member.stop())
			c.True(c.getCommit(0) < int64(done.count()))
		}
		c.startHandler(consumerConfig{}, 64, newSlowHandler(&done))
		c.waitForCommit(0, 6000)
		isDone := map[int64]bool{}
		for _, r := range done.list() {
			isDone[r.Offset] = true
		}
		c.Equal(len(isDone), 6000)
		c.Equal(done.count(), 6000)
	})
}

func TestCommitsFitTheMetadataLimitOfTheBrokers(t *testing.T) {
	for _, limit := range []int{4096, 0} {
		t.Run(fmt.Sprint("limit=", limit), func(t *testing.T) {
			runWithCluster(t, 1, func(c *cluster) {
				tooLarge := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(request kmsg.Request) bool {
					metadata := request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata
					return metadata != nil && len(*metadata) > limit
				}})
				c.put(0, buildKeys(3000, 3000)...)
				member := c.startHandler(consumerConfig{}, 2000, func(ctx context.Context, r *kgo.Record) error {
					if r.Offset%2 == 1 {
						<-ctx.Done()
					}
					return ctx.Err()
				})
				c.waitForCommit(0, 1)
				_ = member.stop() // the drain times out
				c.Equal(tooLarge.Hits() > 0, limit == 0)
				var done recordLog
				c.startHandler(consumerConfig{}, 1, done.add)
				c.waitForCommit(0, 3000)
				isDone := map[string]bool{}
				for _, value := range done.listValues() {
					isDone[value] = true
				}
				for offset := 1; offset < 3000; offset += 2 {
					c.True(isDone["key-"+strconv.Itoa(offset)])
				}
				c.Equal(done.count() < 2600, limit > 0)
			})
		})
	}
}
