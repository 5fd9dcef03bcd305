package simtest_test

import (
	"context"
	"flag"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var soak = flag.Duration("soak", 0, "how long the soak runs, in real time; it is skipped by default")

const (
	soakTick    = 50 * time.Millisecond
	soakBurst   = 10 // messages to each queue on each tick
	soakSamples = 60
	// soakBacklog is the initial backlog. Workers and connections are created on demand, so without it their number
	// would grow at the first outage.
	soakBacklog = 1000
	// The allowed growth from the middle third of the run to the last third. The first third is the warm-up.
	maxHeapGrowth      = 1 << 20
	maxGoroutineGrowth = 30
	// minWarmUp is how long the emulator's own heap grows, because it remembers a FIFO queue's receives for as long as SQS does.
	minWarmUp = 5 * time.Minute
)

func TestSoakKeepsHeapAndGoroutinesFlat(t *testing.T) {
	if *soak == 0 {
		t.Skip("pass -soak with a duration")
	}
	if *soak < 3*minWarmUp {
		t.Fatalf("-soak is %v: it must be at least %v, so that its first third covers the warm-up", *soak, 3*minWarmUp)
	}
	is := is.New(t)
	server := sqstest.New()
	server.SetHistory(false)
	server.SetLatency(5 * time.Millisecond)
	server.SetFault(pickSoakFault)
	var queues []*sqstest.Queue
	for _, name := range []string{"in", "in.fifo", "out", "dead"} {
		queues = append(queues, server.CreateQueue(name, sqstest.QueueConfig{Visibility: 2 * time.Second}))
	}
	listener, err := server.Listen()
	is.NoErr(err)
	defer listener.Close()

	sent := 0
	put := func(messages int) {
		for range messages {
			sent++
			// Keys and groups are never reused, so a per-key leak grows the heap.
			for _, q := range queues[:2] {
				q.Put(sqstest.Message{Body: strconv.Itoa(sent), GroupID: strconv.Itoa(sent / 5)})
			}
		}
	}
	put(soakBacklog)

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		if err := newSoakPipeline(listener.Client()).Run(ctx); err != nil {
			t.Error(err)
		}
	})

	var heaps, goroutines []int
	send, sample, report := time.Tick(soakTick), time.Tick(*soak/soakSamples), time.Tick(min(time.Minute, *soak/5))
	for startTime := time.Now(); len(heaps) < soakSamples; {
		select {
		case <-send:
			put(soakBurst)
		case <-sample:
			heaps, goroutines = append(heaps, measureLiveHeap()), append(goroutines, runtime.NumGoroutine())
		case <-report:
			t.Logf("%6v: heap %d KiB, %d goroutines, %d messages sent", time.Since(startTime).Round(time.Second), measureLiveHeap()>>10, runtime.NumGoroutine(), 2*sent)
		}
	}
	timeoutContext, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for _, q := range queues {
		is.NoErr(q.WaitEmpty(timeoutContext))
		t.Logf("%s: %+v", q.Name(), q.Stats())
	}
	is.True(measureGrowth(heaps) <= maxHeapGrowth)           // the heap is flat
	is.True(measureGrowth(goroutines) <= maxGoroutineGrowth) // and so are the goroutines
}

// measureGrowth compares the minima of the last two thirds of samples: an outage causes a peak, but only a leak
// raises the minimum.
func measureGrowth(samples []int) int {
	third := len(samples) / 3
	return slices.Min(samples[2*third:]) - slices.Min(samples[third:2*third])
}

func measureLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func pickSoakFault(c sqstest.Call) sqstest.Fault {
	d := newRandomSource(0, uint64(c.N))
	switch {
	case d.oneIn(30):
		return pickTransientFault(d, c)
	case d.oneIn(300):
		return pick(d, sqstest.Fault{DropResponse: true}, sqstest.Fault{HalfBody: true}, sqstest.Fault{CorruptMD5: true},
			sqstest.Fault{Hang: true}, sqstest.Fault{Code: "RequestThrottled"})
	}
	return sqstest.Fault{}
}

// newSoakPipeline forwards two queues through most operators to a third, and consumes that and the dead-letter queue.
func newSoakPipeline(client *awssqs.Client) *stream.Pipeline {
	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)))
	source := func(queue string) stream.Stream[sqs.Message] {
		// The limit also bounds the polls and connections that a backlog opens, which would hide a slow leak.
		return sqs.Source(p, client, queue, sqs.WaitTime(time.Second), sqs.MaxInFlight(100))
	}
	group := func(m sqs.Message) string { return m.GroupID }

	standard := stages.Dedup(source("in"), func(m sqs.Message) string { return m.ID }, 1000, time.Minute)
	in := stages.Merge(ordering.GroupBy(standard, group), source("in.fifo"))
	in = stages.ThrottleBy(in, group, 1000, time.Second)
	in = stages.Map(in, processSoakMessage, stream.Workers(32), stream.Intercept(sqs.DeadLetter(client, "dead", 3), stages.Retry(2, time.Millisecond)))
	a, b := stages.Tee(in)
	sqs.Sink(stages.Map(a, func(_ context.Context, m sqs.Message) (sqs.Outgoing, error) { return m.Forward(), nil }), client, "out", sqs.SendRequests(8))
	stages.AckSink(stages.Batch(b, 20, 20*time.Millisecond), func(_ context.Context, batch []sqs.Message) error {
		return stream.Partial(map[int]error{rand.N(len(batch)): pick(newRandomSource(rand.Uint64(), 0), nil, nil, nil, nil, nil, errFailed)})
	})
	stages.AckSink(stages.Merge(source("out"), source("dead")), func(context.Context, sqs.Message) error { return nil })
	return p
}

func processSoakMessage(ctx context.Context, m sqs.Message) (sqs.Message, error) {
	switch rand.N(1000) {
	case 0:
		panic(errFailed)
	case 1:
		runtime.Goexit()
	case 2:
		return m, stream.Permanent(errFailed)
	case 3:
		return m, sleep(ctx, 3*time.Second) // past the visibility timeout
	}
	return m, sleep(ctx, rand.N(5*time.Millisecond))
}
