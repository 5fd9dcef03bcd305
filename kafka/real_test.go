package kafka_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestRealKafkaRelaysATopicAcrossARestart(t *testing.T) {
	brokers := os.Getenv("SLUICE_REAL_KAFKA")
	if brokers == "" {
		t.Skip("SLUICE_REAL_KAFKA does not hold the addresses of a cluster")
	}
	relayAcrossRestart(t, kgo.SeedBrokers(strings.Split(brokers, ",")...))
}

func TestTheScenarioForRealKafkaPassesOnKfake(t *testing.T) {
	cluster, err := kfake.NewCluster()
	is.New(t).NoErr(err)
	t.Cleanup(cluster.Close)
	relayAcrossRestart(t, kgo.SeedBrokers(cluster.ListenAddrs()...))
}

// relayAcrossRestart copies a topic that has an aborted transaction and a record too large for the output. The first consumer
// cannot finish one key, so the second depends on the metadata of its commit. It uses only topics and a group of its own.
func relayAcrossRestart(t *testing.T, brokers kgo.Opt) {
	const recordCount, keyCount, oversizedIndex = 200, 10, 105
	is := is.New(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	newClient := func(opts ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(opts, brokers, kgo.UnknownTopicRetries(20))...)
		is.NoErr(err)
		t.Cleanup(client.Close)
		return client
	}
	name, client := "sluice-test-"+rand.Text(), newClient()
	input, output, dead := name+"-input", name+"-output", name+"-dead"
	createTopics(t, client, name, map[string]string{input: "1000000", output: "10000", dead: "1000000"})

	producer := newClient(kgo.TransactionalID(name), kgo.DefaultProduceTopic(input))
	for _, mustCommit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		records := make([]*kgo.Record, recordCount)
		for i := range records {
			records[i] = kgo.KeyStringRecord(strconv.Itoa(i%keyCount), strconv.Itoa(i))
		}
		records[oversizedIndex].Value = make([]byte, 20_000)
		_, _ = rand.Read(records[oversizedIndex].Value)
		is.NoErr(producer.BeginTransaction())
		is.NoErr(producer.ProduceSync(ctx, records...).FirstErr())
		is.NoErr(producer.EndTransaction(ctx, mustCommit))
	}

	reader, lastValues, deadCount := newClient(kgo.ConsumeTopics(output, dead)), map[string]int{}, 0
	relayUntil := func(blockedKey string, resultCount int) {
		p := stream.New(stream.Intercept(kafka.DeadLetter(client, dead, 1000)), stream.Logger(slog.New(slog.DiscardHandler)))
		records := stages.Map(kafka.Source(p, name, []string{input}, []kgo.Opt{brokers}), func(_ context.Context, r *kgo.Record) (*kgo.Record, error) {
			if string(r.Key) == blockedKey {
				return nil, errors.New("the key is blocked")
			}
			return r, nil
		}, stream.Workers(keyCount))
		kafka.Sink(records, client, output)
		runCtx, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() {
			if err := p.Run(runCtx); err != nil {
				t.Error(err)
				cancel()
			}
		})
		for resultCount > 0 {
			fetches := reader.PollFetches(ctx)
			is.NoErr(ctx.Err())
			for r := range fetches.RecordsAll() {
				if resultCount--; r.Topic == dead {
					deadCount++
					continue
				}
				value, err := strconv.Atoi(string(r.Value))
				is.NoErr(err)
				is.True(value >= lastValues[string(r.Key)]) // each key is in order, and nothing is repeated
				lastValues[string(r.Key)] = value + 1
			}
		}
	}
	relayUntil("0", recordCount-recordCount/keyCount)
	relayUntil("", recordCount/keyCount)
	is.Equal(deadCount, 1)
	is.Equal(lastValues["0"], recordCount-keyCount+1)
}

// createTopics creates topics with the given values of max.message.bytes, and deletes them and the group after the test.
func createTopics(t *testing.T, client *kgo.Client, group string, batchLimits map[string]string) {
	is := is.New(t)
	creation, deletion := kmsg.NewPtrCreateTopicsRequest(), kmsg.NewPtrDeleteTopicsRequest()
	for name, limit := range batchLimits {
		creation.Topics = append(creation.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: name, NumPartitions: 2, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "max.message.bytes", Value: &limit}},
		})
		deletion.TopicNames, deletion.Topics = append(deletion.TopicNames, name), append(deletion.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	t.Cleanup(func() {
		_, topicErr := deletion.RequestWith(context.Background(), client)
		_, groupErr := (&kmsg.DeleteGroupsRequest{Groups: []string{group}}).RequestWith(context.Background(), client)
		is.NoErr(errors.Join(topicErr, groupErr))
	})
	response, err := creation.RequestWith(t.Context(), client)
	is.NoErr(err)
	for _, topic := range response.Topics {
		is.NoErr(kerr.ErrorForCode(topic.ErrorCode))
	}
}
