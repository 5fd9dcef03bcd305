//go:build synctests

package kafka_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

func TestSourcePassesBrokertest(t *testing.T) {
	for _, hasKeys := range []bool{false, true} {
		t.Run(fmt.Sprint("keys=", hasKeys), func(t *testing.T) {
			brokertest.Run(t, brokertest.Config{RedeliveryTime: 5 * time.Second, HasKeys: hasKeys}, func(t *testing.T) brokertest.Fixture[*kgo.Record] {
				c := newCluster(t, 3)
				client := c.newClient(kgo.DefaultProduceTopic(inputTopic))
				return brokertest.Fixture[*kgo.Record]{
					Send: func(messages []brokertest.Message) error {
						records := make([]*kgo.Record, len(messages))
						for i, m := range messages {
							if records[i] = kgo.StringRecord(m.Body); hasKeys {
								records[i].Key = []byte(m.Key)
							}
						}
						return client.ProduceSync(t.Context(), records...).FirstErr()
					},
					Consume: func(ctx context.Context, build func(stream.Stream[*kgo.Record]), opts ...stream.Option) error {
						p := stream.New(opts...)
						build(kafka.Source(p, group, []string{inputTopic}, c.getOptions()))
						return p.Run(ctx)
					},
					GetBody: func(r *kgo.Record) string { return string(r.Value) },
				}
			})
		})
	}
}

func TestRecordsOfOnePartitionRunInParallel(t *testing.T) {
	for name, keys := range map[string][]string{"50 keys": buildKeys(500, 50), "no keys": make([]string, 500)} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(c *cluster) {
				c.put(0, keys...)
				var done recordLog
				start := time.Now()
				c.startHandler(consumerConfig{}, 50, func(ctx context.Context, r *kgo.Record) error {
					time.Sleep(time.Second)
					return done.add(ctx, r)
				})
				c.waitForCommit(0, 500)
				c.True(time.Since(start) < 15*time.Second) // ten rounds of one second
				c.Equal(done.count(), 500)
				c.True(slices.IsSorted(done.listOffsets("key-7")))
			})
		})
	}
}

func TestAFailedRecordBlocksOnlyItsKeyAndTheCommit(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "a", "b", "a", "b", "c")
		var (
			done     recordLog
			isFixed  atomic.Bool
			attempts atomic.Int32
		)
		member := c.startHandler(consumerConfig{}, 4, func(ctx context.Context, r *kgo.Record) error {
			if r.Offset == 1 && !isFixed.Load() {
				attempts.Add(1)
				return stream.Permanent(errFailed) // which gives no permission to skip it
			}
			return done.add(ctx, r)
		})
		time.Sleep(5 * time.Second)
		c.True(attempts.Load() >= 3 && attempts.Load() < 15) // soon, and with backoff
		c.Equal(done.listOffsets("a"), []int64{0, 2})
		c.Equal(done.listOffsets("b"), nil)
		c.Equal(c.getCommit(0), int64(1))
		c.Equal(member.getSource().Trouble, "")

		time.Sleep(time.Minute)
		c.Equal(member.getCounter("stuck_partitions"), int64(1))
		c.True(member.getSource().Counters["oldest_age_ms"] >= 65_000)

		isFixed.Store(true)
		c.waitForCommit(0, 5)
		c.Equal(done.listOffsets("b"), []int64{1, 3})
		c.Equal(member.getCounter("stuck_partitions"), int64(0))
	})
}

func TestADiscardedRecordIsCommitted(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "a", "a")
		member := c.startHandler(consumerConfig{}, 1, func(context.Context, *kgo.Record) error { return stream.Discard(errFailed) })
		c.waitForCommit(0, 2)
		c.Equal(member.Snapshot().Stages[1].Discarded, uint64(2))
	})
}

func TestCommitPassesTheGapsOfCompaction(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.NoErr(c.DeleteTopic(inputTopic))
		c.NoErr(c.CreateTopic(inputTopic, 1, map[string]string{"cleanup.policy": "compact"}))
		for _, key := range []string{"a", "b", "b", "c", "b", "d"} {
			c.put(0, key)
		}
		c.Compact()
		var done recordLog
		c.startHandler(consumerConfig{}, 4, done.add)
		c.waitForCommit(0, 6)
		c.Equal(done.listOffsets("b"), []int64{4})
	})
}

func TestABlockedKeyPausesOnlyItsPartition(t *testing.T) {
	const keySize = len("key-0")
	for name, limit := range map[string]stream.Option{"count": kafka.MaxInFlight(2000), "bytes": kafka.MaxBytes(2000 * keySize)} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 2, func(c *cluster) {
				c.put(0, buildKeys(5000, 1)...)
				c.put(1, buildKeys(5000, 10)...)
				unblocked := make(chan struct{})
				member := c.startHandler(consumerConfig{sourceOptions: []stream.Option{limit}}, 4, func(_ context.Context, r *kgo.Record) error {
					if r.Partition == 0 {
						<-unblocked
					}
					return nil
				})
				c.waitForCommit(1, 5000)
				c.put(0, buildKeys(1000, 1)...)
				time.Sleep(10 * time.Second)
				counters := member.getSource().Counters
				c.True(counters["backlog_in_flight"] <= 2000)
				c.Equal(counters["backlog_visible"], int64(6000)) // although nothing is fetched

				close(unblocked)
				c.waitForCommit(0, 6000)
			})
		})
	}
}

func TestABlockedKeyDoesNotKeepEveryResponseInMemory(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		var lastValue atomic.Pointer[weak.Pointer[byte]]
		c.startHandler(consumerConfig{}, 2, func(_ context.Context, r *kgo.Record) error {
			if string(r.Key) == "blocked" {
				return errFailed
			}
			lastValue.Store(new(weak.Make(&r.Value[0])))
			return nil
		})
		for range 50 {
			large := &kgo.Record{Topic: inputTopic, Value: make([]byte, 900_000)}
			c.NoErr(c.client.ProduceSync(c.t.Context(), large, &kgo.Record{Topic: inputTopic, Key: []byte("blocked")}).FirstErr())
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		value := *lastValue.Load()
		c.put(0, "a", "b")
		time.Sleep(2 * time.Second)
		runtime.GC()
		c.True(value.Value() == nil)
	})
}

func TestABatchDoesNotWaitForRecordsThatAreBehindItsOwn(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, buildKeys(3000, 10)...)
		start := time.Now()
		c.start(consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight(1000)}}, func(records stream.Stream[*kgo.Record]) {
			stages.AckSink(stages.Batch(records, 100, time.Minute), func(context.Context, []*kgo.Record) error { return nil })
		})
		c.waitUntil("all but the last batch is committed", func() bool { return c.getCommit(0) >= 2990 })
		c.True(time.Since(start) < time.Minute)
	})
}

func TestSourceRejectsInvalidArguments(t *testing.T) {
	ignorePartitions := func(context.Context, *kgo.Client, map[string][]int32) {}
	for expected, test := range map[string]struct {
		group   string
		topics  []string
		options []kgo.Opt
	}{
		"group is empty":         {"", []string{inputTopic}, nil},
		"at least one topic":     {group, nil, nil},
		"contains nil":           {group, []string{inputTopic}, []kgo.Opt{nil}},
		"autocommit options":     {group, []string{inputTopic}, []kgo.Opt{kgo.DisableAutoCommit()}},
		"revoked/lost functions": {group, []string{inputTopic}, []kgo.Opt{kgo.OnPartitionsRevoked(ignorePartitions)}},
		"INVALID_SESSION":        {group, []string{inputTopic}, []kgo.Opt{kgo.SessionTimeout(4 * time.Second)}},
		`topic "odrers"`:         {group, []string{inputTopic, "odrers"}, nil},
	} {
		t.Run(expected, func(t *testing.T) {
			runWithCluster(t, 1, func(c *cluster) {
				p := stream.New(discardLogger)
				stages.AckSink(kafka.Source(p, test.group, test.topics, c.getOptions(test.options...)), new(recordLog).add)
				ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
				defer cancel()
				if err := p.Run(ctx); !containsError(err, expected) {
					c.t.Fatalf("Run returned %v", err)
				}
			})
		})
	}
}

func TestJSONDecodesTheValue(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, `{"Cents": 5}`, `{"cents": secret}`)
		records := c.read(inputTopic)
		value, err := kafka.JSON[struct{ Cents int }](c.t.Context(), records[0])
		c.NoErr(err)
		c.Equal(value.Cents, 5)
		_, err = kafka.JSON[struct{ Cents int }](c.t.Context(), records[1])
		c.True(stream.IsPermanent(err) && !containsError(err, "secret"))
	})
}
