//go:build synctests

package kafka_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func (c *cluster) runSink(records []*kgo.Record, client *kgo.Client, topic string, opts ...stream.Option) error {
	p := stream.New(discardLogger)
	kafka.Sink(stream.FromSlice(p, records), client, topic, opts...)
	return p.Run(c.t.Context())
}

func TestSinkKeepsTheOrderOfEachKey(t *testing.T) {
	runWithCluster(t, 3, func(c *cluster) {
		c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotLeaderForPartition, Count: 5})
		var records []*kgo.Record
		for i, key := range buildKeys(1000, 10) {
			records = append(records, kgo.KeyStringRecord(key, strconv.Itoa(i/10)))
		}
		c.NoErr(c.runSink(records, c.newClient(), outputTopic))
		counts := map[string]int{}
		for _, r := range c.read(outputTopic) {
			c.Equal(string(r.Value), strconv.Itoa(counts[string(r.Key)]))
			counts[string(r.Key)]++
		}
		c.Equal(counts["key-9"], 100)
		c.Equal(records[999].Topic, "") // the input is unchanged
	})
}

func TestARecordIsCommittedOnlyAfterTheSinkIsConfirmed(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "a", "")
		fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
		member := c.start(consumerConfig{}, func(records stream.Stream[*kgo.Record]) { kafka.Sink(records, c.newClient(), outputTopic) })
		time.Sleep(40 * time.Second)
		c.Equal(c.getCommit(0), int64(0))
		c.True(strings.Contains(member.Snapshot().Stages[2].Trouble, "no broker has confirmed"))
		fault.Remove()
		c.waitForCommit(0, 2)
		c.Equal(len(c.read(outputTopic)), 2)
	})
}

func TestSinkFailsOnlyTheRecordThatABrokerRejects(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.NoErr(c.CreateTopic("small", 1, map[string]string{"max.message.bytes": "10000"}))
		records := make([]*kgo.Record, 50)
		for i := range records {
			records[i] = &kgo.Record{Topic: "small", Value: []byte("valid")}
		}
		records[20].Value, records[30] = make([]byte, 20_000), nil
		_, _ = rand.Read(records[20].Value)
		var permanentCount atomic.Int32
		c.NoErr(c.runSink(records, c.newClient(), "", stream.Intercept(stages.OnError(func(_ context.Context, _ stream.Info, err error) error {
			if stream.IsPermanent(err) {
				permanentCount.Add(1)
			}
			return nil
		}))))
		c.Equal(permanentCount.Load(), int32(2))
		c.Equal(len(c.read("small")), 48)
	})
}

func TestSinkRejectsAClientOrTopicThatWouldLoseRecords(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		records := []*kgo.Record{kgo.StringRecord("a")}
		for expected, client := range map[string]*kgo.Client{
			"client is nil":             nil,
			"NoAck":                     c.newClient(kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()),
			"ManualFlushing":            c.newClient(kgo.ManualFlushing()),
			"TransactionalID":           c.newClient(kgo.TransactionalID("producer")),
			"DefaultProduceTopicAlways": c.newClient(kgo.DefaultProduceTopic(inputTopic), kgo.DefaultProduceTopicAlways()),
		} {
			c.True(containsError(c.runSink(records, client, outputTopic), expected))
		}
		c.True(containsError(c.runSink(records, c.newClient(), "missing"), `topic "missing"`))
	})
}

func TestDeadLetterMovesOnlyTheRecordsThatCauseTheFailure(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildKeys(30, 30)...)
		poison := &kgo.Record{Topic: inputTopic, Key: []byte("key-1"), Value: []byte("poison"), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("7")}}}
		c.NoErr(c.client.ProduceSync(c.t.Context(), poison).FirstErr())
		c.put(0, buildKeys(30, 30)...)
		fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 3))}}
		c.start(config, func(records stream.Stream[*kgo.Record]) {
			stages.AckSink(stages.Batch(records, 10, time.Second), func(_ context.Context, batch []*kgo.Record) error {
				for _, r := range batch {
					if string(r.Value) == "poison" {
						return errFailed
					}
				}
				return nil
			}, stream.Name("save"))
		})
		time.Sleep(time.Minute)
		c.Equal(c.getCommit(0), int64(30)) // since the topic has not confirmed it
		fault.Remove()
		c.waitForCommit(0, 61)
		dead := c.read(deadTopic)
		c.Equal(len(dead), 1)
		c.Equal(string(dead[0].Key)+" "+string(dead[0].Value), "key-1 poison")
		c.Equal(dead[0].Headers, []kgo.RecordHeader{
			poison.Headers[0],
			{Key: kafka.DeadLetterReason, Value: []byte("save: the callback has failed")},
			{Key: kafka.DeadLetterSource, Value: []byte("orders/0/30")},
		})
	})
}

func TestAnOutageDeadLettersNothing(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, buildKeys(300, 100)...)
		c.put(1, make([]string, 300)...)
		recoversAt := time.Now().Add(10 * time.Minute)
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 2))}}
		c.startHandler(config, 8, func(context.Context, *kgo.Record) error {
			if time.Sleep(10 * time.Millisecond); time.Now().Before(recoversAt) {
				return errFailed
			}
			return nil
		})
		time.Sleep(time.Until(recoversAt))
		c.waitForCommit(0, 300)
		c.waitForCommit(1, 300)
		c.Equal(len(c.read(deadTopic)), 0)
	})
}

func TestDeadLetterLeavesARecordOfItsOwnTopicInPlace(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, "a")
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), inputTopic, 1))}}
		c.startHandler(config, 1, func(context.Context, *kgo.Record) error { return errFailed })
		time.Sleep(time.Minute)
		c.Equal(c.PartitionInfo(inputTopic, 0).HighWatermark, int64(1))
		c.Equal(c.getCommit(0), int64(0))
	})
}

// countProduceRequests returns a fault that only counts.
func (c *cluster) countProduceRequests() *kfake.FaultHandle {
	return c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1})
}

func newRandomRecord(size int) *kgo.Record {
	r := kgo.SliceRecord(make([]byte, size))
	_, _ = rand.Read(r.Value)
	return r
}

func TestSinkShrinksItsBatchesToTheLimitOfTheTopic(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.NoErr(c.CreateTopic("small", 1, map[string]string{"max.message.bytes": "262144"}))
		records := make([]*kgo.Record, 5000)
		for i := range records {
			records[i] = newRandomRecord(2000)
		}
		requests := c.countProduceRequests()
		c.NoErr(c.runSink(records, c.newClient(), "small"))
		c.Equal(c.PartitionInfo("small", 0).HighWatermark, int64(5000))
		c.t.Log("requests:", requests.Hits())
		c.True(requests.Hits() <= 2*39) // 39 full batches hold the records
	})
}

func TestAnUnavailablePartitionDoesNotStopTheSearchForARejectedRecord(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.NoErr(c.CreateTopic("small", 2, map[string]string{"max.message.bytes": "10000"}))
		fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "small", Partitions: []int32{1}, Err: kerr.NotEnoughReplicas, Count: -1})
		records := make([]*kgo.Record, 3000)
		for i := range records {
			if records[i] = kgo.StringRecord("valid"); i%100 == 0 {
				records[i].Partition = 1
			}
		}
		records[50] = newRandomRecord(20_000)
		var failedCount atomic.Int32
		result := make(chan error)
		go func() {
			result <- c.runSink(records, c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner())), "small",
				stream.Intercept(stages.OnError(func(context.Context, stream.Info, error) error {
					failedCount.Add(1)
					return nil
				})))
		}()
		time.Sleep(time.Minute)
		c.Equal(c.PartitionInfo("small", 0).HighWatermark, int64(2969))
		fault.Remove()
		c.NoErr(<-result)
		c.Equal(c.PartitionInfo("small", 1).HighWatermark, int64(30))
		c.Equal(failedCount.Load(), int32(1))
	})
}

func TestALostWritePermissionDeadLettersNothing(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 2))}}
		member := c.start(config, func(records stream.Stream[*kgo.Record]) { kafka.Sink(records, c.newClient(), outputTopic) })
		c.put(0, "")
		c.waitForCommit(0, 1)
		fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outputTopic, Err: kerr.TopicAuthorizationFailed, Count: -1})
		for range 5 {
			c.put(0, "")
			time.Sleep(time.Minute)
		}
		c.True(strings.Contains(member.Snapshot().Stages[2].Trouble, "TOPIC_AUTHORIZATION_FAILED"))
		fault.Remove()
		c.waitForCommit(0, 6)
		c.Equal(c.PartitionInfo(outputTopic, 0).HighWatermark, int64(6))
		c.Equal(c.PartitionInfo(deadTopic, 0).HighWatermark, int64(0))
		c.Equal(member.Snapshot().Stages[2].Trouble, "")
	})
}

func TestASinkThatHasNeverHadWritePermissionEndsRun(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outputTopic, Err: kerr.TopicAuthorizationFailed, Count: -1})
		c.put(0, "a")
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 1))}}
		member := c.start(config, func(records stream.Stream[*kgo.Record]) { kafka.Sink(records, c.newClient(), outputTopic) })
		time.Sleep(time.Minute)
		c.True(errors.Is(member.stop(), kerr.TopicAuthorizationFailed))
		c.Equal(c.PartitionInfo(deadTopic, 0).HighWatermark, int64(0))
		c.Equal(c.getCommit(0), int64(0))
	})
}

func TestRunWaitsForATopicThatTheClientCreates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 1, kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1))
		for _, topic := range []string{inputTopic, outputTopic} { // kfake creates a topic at once, and Kafka does not
			c.NoErr(c.DeleteTopic(topic))
			fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topic, Err: kerr.UnknownTopicOrPartition, Count: -1})
			time.AfterFunc(3*time.Second, fault.Remove)
		}
		member := c.start(consumerConfig{clientOptions: []kgo.Opt{kgo.AllowAutoTopicCreation()}}, func(records stream.Stream[*kgo.Record]) {
			kafka.Sink(records, c.newClient(kgo.AllowAutoTopicCreation()), outputTopic)
		})
		time.Sleep(15 * time.Second)
		c.put(0, "a")
		c.waitForCommit(0, 1)
		c.NoErr(member.stop())
	})
}

func TestSinkContinuesInARecreatedTopic(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		member := c.start(consumerConfig{}, func(records stream.Stream[*kgo.Record]) { kafka.Sink(records, c.newClient(), outputTopic) })
		c.put(0, "a")
		c.waitForCommit(0, 1)
		c.NoErr(c.DeleteTopic(outputTopic))
		c.NoErr(c.CreateTopic(outputTopic, 1, nil))
		c.put(0, buildKeys(100, 50)...)
		c.waitForCommit(0, 101)
		c.Equal(c.PartitionInfo(outputTopic, 0).HighWatermark, int64(100))
		c.Equal(member.Snapshot().Stages[2].Failed, uint64(0))
	})
}

func TestAReplayedDeadLetterHasOnlyTheHeadersOfItsLastFailure(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		replayed := &kgo.Record{Topic: inputTopic, Headers: []kgo.RecordHeader{{Key: kafka.DeadLetterReason}, {Key: kafka.DeadLetterSource}}}
		c.NoErr(c.client.ProduceSync(c.t.Context(), replayed).FirstErr())
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 1))}}
		c.startHandler(config, 1, func(context.Context, *kgo.Record) error { return stream.Permanent(errFailed) })
		c.waitForCommit(0, 1)
		headers := c.read(deadTopic)[0].Headers
		c.Equal(len(headers), 2)
		c.Equal(string(headers[1].Value), "orders/0/0")
	})
}

func TestADeadLetterAboveTheLimitOfTheClientNamesItsOption(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, strings.Repeat("a", 2000))
		client := c.newClient(kgo.ProducerBatchMaxBytes(1000))
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(client, deadTopic, 1))}}
		member := c.startHandler(config, 1, func(context.Context, *kgo.Record) error { return stream.Permanent(errFailed) })
		time.Sleep(10 * time.Second)
		c.True(member.hasLogged(slog.LevelError, "kgo.ProducerBatchMaxBytes of 1000") || member.hasLogged(slog.LevelWarn, "kgo.ProducerBatchMaxBytes of 1000"))
		c.Equal(c.getCommit(0), int64(0))
	})
}
