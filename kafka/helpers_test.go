//go:build synctests

package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	group          = "billing"
	inputTopic     = "orders"
	outputTopic    = "invoices"
	deadTopic      = "orders-dead"
	sessionTimeout = 10 * time.Second
)

var (
	errFailed     = errors.New("the callback has failed")
	discardLogger = stream.Logger(slog.New(slog.DiscardHandler))
)

type handler = func(context.Context, *kgo.Record) error

// cluster is a Kafka cluster in virtual time.
type cluster struct {
	*kfake.Cluster
	*is.I
	t       *testing.T
	network *kfake.VirtualNetwork
	// client sends each record to the partition that it names.
	client *kgo.Client
}

func newCluster(t *testing.T, partitionCount int32, opts ...kfake.Opt) *cluster {
	c := &cluster{I: is.New(t), t: t, network: new(kfake.VirtualNetwork)}
	c.Cluster = kfake.MustCluster(append([]kfake.Opt{
		kfake.ListenFn(c.network.Listen), kfake.Ports(9092, 9093), kfake.SeedTopics(partitionCount, inputTopic, outputTopic, deadTopic),
	}, opts...)...)
	t.Cleanup(c.Close)
	c.client = c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	return c
}

func runWithCluster(t *testing.T, partitionCount int32, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) { test(newCluster(t, partitionCount)) })
}

func (c *cluster) getOptions(opts ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{kgo.SeedBrokers(c.ListenAddrs()...), kgo.Dialer(c.network.DialContext), kgo.SessionTimeout(sessionTimeout)}, opts...)
}

func (c *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(c.getOptions(opts...)...)
	c.NoErr(err)
	c.t.Cleanup(client.Close)
	return client
}

// put sends one record for each key, with the key as its value. An empty key stands for none.
func (c *cluster) put(partition int32, keys ...string) {
	var records []*kgo.Record
	for _, key := range keys {
		r := &kgo.Record{Topic: inputTopic, Partition: partition, Value: []byte(key)}
		if key != "" {
			r.Key = r.Value
		}
		records = append(records, r)
	}
	c.NoErr(c.client.ProduceSync(c.t.Context(), records...).FirstErr())
}

// buildKeys returns count keys that cycle through distinctCount values.
func buildKeys(count, distinctCount int) (keys []string) {
	for i := range count {
		keys = append(keys, "key-"+strconv.Itoa(i%distinctCount))
	}
	return keys
}

// read returns the records of a topic, each partition in order.
func (c *cluster) read(topic string) (records []*kgo.Record) {
	// The client can start a fetch before it knows the offsets of all partitions. The others wait for that fetch, so it must
	// end before the poll times out.
	client := c.newClient(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(500*time.Millisecond))
	defer client.Close()
	for {
		ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
		polled := client.PollFetches(ctx).Records()
		if cancel(); len(polled) == 0 {
			return records
		}
		records = append(records, polled...)
	}
}

// getCommit returns the group's committed offset, or zero if it has none.
func (c *cluster) getCommit(partition int32) int64 {
	if info := c.GroupInfo(group); info != nil {
		return info.Commits[inputTopic][partition].Offset
	}
	return 0
}

func (c *cluster) waitUntil(description string, condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("timed out waiting until %s; the group is %+v", description, c.GroupInfo(group))
		}
	}
}

func (c *cluster) waitForCommit(partition int32, offset int64) {
	c.t.Helper()
	c.waitUntil(fmt.Sprintf("partition %d is committed at %d", partition, offset), func() bool { return c.getCommit(partition) == offset })
}

// consumer is a running pipeline whose connections can be cut.
type consumer struct {
	*stream.Pipeline
	// stop drains the pipeline and returns the result of Run.
	stop func() error
	log  lockedBuffer

	mu             sync.Mutex
	isDisconnected bool
	connections    []net.Conn
}

type consumerConfig struct {
	pipelineOptions, sourceOptions []stream.Option
	clientOptions                  []kgo.Opt
}

func (c *cluster) start(config consumerConfig, build func(stream.Stream[*kgo.Record])) *consumer {
	member := new(consumer)
	member.Pipeline = stream.New(append(slices.Clip(config.pipelineOptions), stream.Logger(slog.New(slog.NewTextHandler(&member.log, nil))))...)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		connection, err := c.network.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		member.mu.Lock()
		defer member.mu.Unlock()
		if member.isDisconnected {
			_ = connection.Close()
			return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("the network is unreachable")}
		}
		member.connections = append(member.connections, connection)
		return connection, nil
	}
	build(kafka.Source(member.Pipeline, group, []string{inputTopic}, c.getOptions(append(config.clientOptions, kgo.Dialer(dial))...), config.sourceOptions...))
	ctx, cancel := context.WithCancel(c.t.Context())
	result := make(chan error, 1)
	go func() { result <- member.Run(ctx) }()
	member.stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	c.t.Cleanup(func() { _ = member.stop() })
	return member
}

func (c *cluster) startHandler(config consumerConfig, workerCount int, handle handler) *consumer {
	return c.start(config, func(records stream.Stream[*kgo.Record]) { stages.AckSink(records, handle, stream.Workers(workerCount)) })
}

func (m *consumer) setDisconnected(isDisconnected bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isDisconnected = isDisconnected; isDisconnected {
		for _, connection := range m.connections {
			_ = connection.Close()
		}
	}
}

func (m *consumer) getSource() stream.StageSnapshot { return m.Snapshot().Stages[0] }

func (m *consumer) hasTrouble(text string) bool { return strings.Contains(m.getSource().Trouble, text) }

// getCounter returns a counter of the source, or -1 if it is absent.
func (m *consumer) getCounter(name string) int64 {
	if value, ok := m.getSource().Counters[name]; ok {
		return value
	}
	return -1
}

func (m *consumer) hasLogged(level slog.Level, text string) bool {
	m.log.mu.Lock()
	defer m.log.mu.Unlock()
	return slices.ContainsFunc(m.log.lines, func(line string) bool {
		return strings.Contains(line, "level="+level.String()) && strings.Contains(line, text)
	})
}

// lockedBuffer collects the lines of a log.
type lockedBuffer struct {
	mu    sync.Mutex
	lines []string
}

func (b *lockedBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, string(line))
	return len(line), nil
}

// recordLog collects the records that a callback has seen.
type recordLog struct {
	mu      sync.Mutex
	records []*kgo.Record
}

func (l *recordLog) add(_ context.Context, r *kgo.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, r)
	return nil
}

func (l *recordLog) list() []*kgo.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}

func (l *recordLog) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.records)
}

func (l *recordLog) listValues() (values []string) {
	for _, r := range l.list() {
		values = append(values, string(r.Value))
	}
	slices.Sort(values)
	return values
}

func (l *recordLog) listOffsets(key string) (offsets []int64) {
	for _, r := range l.list() {
		if string(r.Key) == key {
			offsets = append(offsets, r.Offset)
		}
	}
	return offsets
}

func containsError(err error, text string) bool {
	return err != nil && strings.Contains(err.Error(), text)
}
