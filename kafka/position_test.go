//go:build synctests

package kafka_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

var startAtEnd = consumerConfig{clientOptions: []kgo.Opt{kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.MetadataMaxAge(10 * time.Second)}}

// recreateInput also replaces the cluster's client, which would keep the id of the deleted topic.
func (c *cluster) recreateInput(partitionCount int32) {
	c.NoErr(c.DeleteTopic(inputTopic))
	c.NoErr(c.CreateTopic(inputTopic, partitionCount, nil))
	c.client = c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
}

func TestAStartOffsetThatDependsOnTheTimeSkipsNothingInARestart(t *testing.T) {
	for name, buildOption := range map[string]func() kgo.Opt{
		"AtEnd":      func() kgo.Opt { return kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()) },
		"reset":      func() kgo.Opt { return kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()) },
		"AfterMilli": func() kgo.Opt { return kgo.ConsumeStartOffset(kgo.NewOffset().AfterMilli(time.Now().UnixMilli())) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 4, func(c *cluster) {
				for partition := range int32(4) {
					c.put(partition, "old")
				}
				time.Sleep(time.Second)
				var done recordLog
				config := consumerConfig{clientOptions: []kgo.Opt{buildOption()}}
				first, second := c.startHandler(config, 1, done.add), c.startHandler(config, 1, done.add)
				time.Sleep(10 * time.Second)
				c.NoErr(first.stop())
				c.NoErr(second.stop())
				c.put(2, "new")
				time.Sleep(time.Second)
				c.startHandler(consumerConfig{clientOptions: []kgo.Opt{buildOption()}}, 1, done.add)
				c.waitForCommit(2, 2)
				c.Equal(done.listValues(), []string{"new"})
			})
		})
	}
}

func TestAnAddedPartitionIsReadFromItsStart(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "old")
		var done recordLog
		c.startHandler(startAtEnd, 1, done.add)
		c.waitForCommit(0, 1)
		request := kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: inputTopic, Count: 2}}}
		_, err := request.RequestWith(c.t.Context(), c.client)
		c.NoErr(err)
		c.client = c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
		c.put(1, "new")
		c.waitForCommit(1, 1)
		c.Equal(done.listValues(), []string{"new"})
	})
}

func TestTheOffsetCallbacksOfTheUserAreCalled(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "a", "b", "c")
		var (
			done      recordLog
			wasCalled atomic.Bool
		)
		c.startHandler(consumerConfig{clientOptions: []kgo.Opt{
			kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error {
				wasCalled.Store(true)
				return nil
			}),
			kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
				return map[string]map[int32]kgo.Offset{inputTopic: {0: kgo.NewOffset().At(2)}}, nil
			}),
		}}, 1, done.add)
		c.waitForCommit(0, 3)
		c.Equal(done.listValues(), []string{"c"})
		c.True(wasCalled.Load())
	})
}

func TestRecordsThatExpireUnreadAreReported(t *testing.T) {
	for name, test := range map[string]struct {
		logStart int64
		restarts bool
	}{
		"during a restart": {900, true}, "all during a restart": {1000, true}, "while fetches fail": {900, false}, "all while fetches fail": {1000, false},
	} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(c *cluster) {
				var done recordLog
				member := c.startHandler(consumerConfig{}, 1, done.add)
				c.put(0, buildKeys(10, 10)...)
				c.waitForCommit(0, 10)
				fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1})
				if time.Sleep(time.Second); test.restarts {
					c.NoErr(member.stop())
				}
				c.put(0, buildKeys(990, 10)...)
				c.NoErr(c.DeleteRecords(inputTopic, 0, test.logStart))
				if fault.Remove(); test.restarts {
					member = c.startHandler(consumerConfig{}, 1, done.add)
				}
				c.waitForCommit(0, 1000)
				c.Equal(member.getCounter("lost_records"), test.logStart-10)
				c.Equal(int64(done.count()), 1010-test.logStart)
				c.True(slices.ContainsFunc(member.Snapshot().Health.Problems, func(p stream.Problem) bool { return p.Kind == "lost records" }))
				c.True(member.hasLogged(slog.LevelError, fmt.Sprint("partition=orders/0 count=", test.logStart-10)))
			})
		})
	}
}

func TestRecordsThatExpireAfterTheirFetchAreNotReported(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildKeys(100, 1)...)
		member := c.startHandler(consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight(10)}}, 1, func(context.Context, *kgo.Record) error {
			time.Sleep(300 * time.Millisecond)
			return nil
		})
		time.Sleep(5 * time.Second)
		c.NoErr(c.DeleteRecords(inputTopic, 0, 100))
		c.waitForCommit(0, 100)
		c.Equal(member.getCounter("lost_records"), int64(0))
	})
}

func TestARecreatedTopicIsConsumedFromItsStart(t *testing.T) {
	for name, config := range map[string]consumerConfig{
		"AtStart": {}, "AtEnd": startAtEnd, "Kafka 4": {clientOptions: append([]kgo.Opt{kgo.ServerSideBalancer()}, startAtEnd.clientOptions...)},
		"eager": {clientOptions: []kgo.Opt{kgo.Balancers(kgo.RangeBalancer())}},
		"regex": {clientOptions: []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeExcludeTopics(deadTopic), kgo.MetadataMaxAge(10 * time.Second)}},
	} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 2, func(c *cluster) {
				var done recordLog
				member := c.startHandler(config, 1, done.add)
				c.startHandler(config, 1, done.add)
				time.Sleep(10 * time.Second)
				c.put(0, "old", "old")
				c.waitForCommit(0, 2)
				c.recreateInput(2)
				c.put(0, "a", "b", "c")
				c.put(1, "d")
				c.waitForCommit(0, 3)
				c.waitForCommit(1, 1)
				c.Equal(done.listValues(), []string{"a", "b", "c", "d", "old", "old"})
				c.True(member.hasLogged(slog.LevelError, "deleted and recreated"))
				c.waitUntil("the source is healthy", func() bool { return member.getSource().Trouble == "" })
			})
		})
	}
}

func TestACommitForADeletedTopicSkipsNothingOfItsSuccessor(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "old", "old")
		member := c.startHandler(consumerConfig{}, 2, func(context.Context, *kgo.Record) error {
			time.Sleep(time.Second)
			return nil
		})
		time.Sleep(1500 * time.Millisecond)
		c.recreateInput(1)
		c.put(0, "a", "b", "c")
		c.NoErr(member.stop())
		c.Equal(c.getCommit(0), int64(2))
		var done recordLog
		c.startHandler(consumerConfig{}, 1, done.add)
		c.waitForCommit(0, 3)
		c.Equal(done.listValues(), []string{"a", "b", "c"})
	})
}

func TestThePositionPassesMarkersAndAbortedRecords(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		client := c.newClient(kgo.TransactionalID("producer"), kgo.DefaultProduceTopic(inputTopic))
		produce := func(count int) {
			c.NoErr(client.BeginTransaction())
			for _, key := range buildKeys(count, 1) {
				client.Produce(c.t.Context(), kgo.KeyStringRecord(key, ""), nil)
			}
			c.NoErr(client.Flush(c.t.Context()))
		}
		var done recordLog
		member := c.startHandler(consumerConfig{}, 1, done.add)
		produce(1)
		c.NoErr(client.EndTransaction(c.t.Context(), kgo.TryCommit))
		c.waitForCommit(0, 2)
		produce(1000)
		time.Sleep(10 * time.Second)
		c.Equal(member.getCounter("backlog_visible"), int64(0)) // an open transaction cannot be read
		c.NoErr(client.EndTransaction(c.t.Context(), kgo.TryAbort))
		c.waitForCommit(0, 1003)
		c.Equal(done.listOffsets("key-0"), []int64{0})

		c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: inputTopic, Err: kerr.TopicAuthorizationFailed})
		time.Sleep(10 * time.Second)
		c.Equal(member.getCounter("backlog_visible"), int64(0))
		c.Equal(member.getSource().Trouble, "")
	})
}

func TestTheCommitMovesBackAfterATruncation(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildKeys(10, 10)...)
		var (
			done        recordLog
			isTruncated atomic.Bool
		)
		member := c.startHandler(consumerConfig{}, 4, func(ctx context.Context, r *kgo.Record) error {
			if isTruncated.Load() && r.Offset == 7 {
				return errFailed
			}
			return done.add(ctx, r)
		})
		c.waitForCommit(0, 10)
		isTruncated.Store(true)
		// kfake has no unclean election. After one, the new leader says where the consumer's epoch ends in its own log.
		c.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(request kmsg.Request) (kmsg.Response, error, bool) {
			response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
			response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{
				{Topic: inputTopic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 6}}},
			}
			return response, nil, true
		})
		c.ShufflePartitionLeaders()
		c.waitForCommit(0, 7)
		c.True(member.hasLogged(slog.LevelError, "truncated"))
		isTruncated.Store(false)
		c.waitForCommit(0, 10)
		c.Equal(done.count(), 14)
	})
}

func TestARecordsIDHasItsTimestamp(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.NoErr(c.client.ProduceSync(c.t.Context(), &kgo.Record{Topic: inputTopic, Timestamp: time.UnixMilli(1234)}).FirstErr())
		ids := make(chan string, 1)
		c.startHandler(consumerConfig{}, 1, func(ctx context.Context, _ *kgo.Record) error {
			for message := range broker.ListMessages[*kgo.Record](ctx) {
				ids <- message.ID
			}
			return nil
		})
		c.Equal(<-ids, "orders/0/0@1234")
	})
}
