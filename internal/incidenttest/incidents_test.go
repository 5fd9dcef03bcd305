package incidenttest_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stream"
)

var full = flag.Bool("full", false, "run the large incidents too, and print each with and without protection")

const (
	second, minute, hour, day = time.Second, time.Minute, time.Hour, 24 * time.Hour
	// outageStart lets a pipeline succeed first.
	outageStart = 30 * second
	// maxSmallIncident is the most messages of an incident that runs by default, and maxShortIncident with -short.
	maxSmallIncident, maxShortIncident = 5000, 400
	// maxUnrecognizedCount allows for the first messages of an outage, which a replica with little traffic can take for poison.
	maxUnrecognizedCount = 3
	// suspensionBound is the documented bound of one source.
	suspensionBound = 10_000
)

// buildTraffic returns messages that are interval apart.
func buildTraffic(interval, duration time.Duration, kind kind) (messages []message) {
	for at := time.Duration(0); at < duration; at += interval {
		messages = append(messages, message{sentAt: at, kind: kind, key: len(messages) % 12})
	}
	return messages
}

func buildBurst(count int, at time.Duration, kind kind) []message {
	return slices.Repeat([]message{{sentAt: at, kind: kind}}, count)
}

// setKinds gives the messages that isSelected accepts another kind.
func setKinds(messages []message, kind kind, isSelected func(index int) bool) []message {
	for i := range messages {
		if isSelected(i) {
			messages[i].kind = kind
		}
	}
	return messages
}

func markPoison(messages []message, share float64) []message {
	random := rand.New(rand.NewPCG(1, 2))
	return setKinds(messages, poison, func(int) bool { return random.Float64() < share })
}

func hasPoison(c call) bool {
	return slices.ContainsFunc(c.messages, func(m *message) bool { return m.kind == poison })
}

// failDuring fails a share of the calls for the given time.
func failDuring(start, duration time.Duration, share float64) func(call) bool {
	return func(c call) bool { return start <= c.now && c.now < start+duration && c.random.Float64() < share }
}

func failAffectedDuring(start, duration time.Duration) func(call) bool {
	return func(c call) bool { return c.messages[0].kind == affected && failDuring(start, duration, 1)(c) }
}

func listDeploys(replicaCount int, times ...time.Duration) (deploys []deploy) {
	for _, at := range times {
		for index := range replicaCount {
			deploys = append(deploys, deploy{at + time.Duration(index)*20*second, index})
		}
	}
	return deploys
}

const fivePerSecond = second / 5

func listTotalOutages() []incident {
	var restarts []deploy
	for i := 1; i < 60; i++ {
		restarts = append(restarts, deploy{time.Duration(i) * 2 * minute, i % 3})
	}
	hasSucceeded := false
	failAllButOne := func(c call) bool {
		isException := c.now >= 5*minute && !hasSucceeded
		hasSucceeded = hasSucceeded || isException
		return c.now < 10*minute && !isException
	}
	outage := func(duration time.Duration) func(call) bool { return failDuring(outageStart, duration, 1) }
	return []incident{
		{name: "Down for 4 h, backlog of 30,000", messages: buildBurst(30_000, outageStart, valid), fails: outage(4 * hour), duration: 6 * hour},
		{name: "Down for 10 min, 3 replicas", messages: buildTraffic(fivePerSecond, 15*minute, valid), fails: outage(10 * minute), replicaCount: 3},
		{name: "Down for 30 min, one message a minute", messages: buildTraffic(minute, hour, valid), fails: outage(30 * minute)},
		{name: "Down for 30 min, one message in 10 s, 10 replicas", messages: buildTraffic(10*second, hour, valid), fails: outage(30 * minute), replicaCount: 10},
		{
			name: "Down for 19 min, 30 s timeouts, one worker", messages: buildTraffic(20*second, 20*minute, valid), fails: failDuring(minute, 19*minute, 1),
			workerCount: 1, failureTime: 30 * second, attemptLimit: 5,
		},
		{name: "Down for 30 min, a deploy of 10 replicas", messages: buildBurst(300, outageStart, valid), fails: outage(30 * minute), replicaCount: 10, deploys: listDeploys(10, 400*second)},
		{
			name: "Down for 40 min, two deploys, limit 5", messages: buildBurst(300, outageStart, valid), fails: outage(40 * minute), duration: 3 * hour,
			replicaCount: 3, attemptLimit: 5, deploys: listDeploys(3, 400*second, 25*minute),
		},
		{
			name: "Down for 30 min, a restart every 2 min", messages: buildTraffic(fivePerSecond, 40*minute, valid), fails: outage(30 * minute), duration: 3 * hour,
			replicaCount: 3, deploys: restarts,
		},
		{name: "Down for 10 min, with one success", messages: buildBurst(200, 0, valid), fails: failAllButOne, attemptLimit: 5},
		{
			name: "Down for 15 min, spreading to an earlier stage", messages: buildBurst(50, 0, valid), graph: twoStages, attemptLimit: 5,
			fails: func(c call) bool { return c.now < 15*minute && (c.stageIndex == 1 || c.now >= 5*minute) },
		},
		{name: "Down for 1 h, 256 KiB bodies", messages: buildTraffic(fivePerSecond, 2*hour, valid), fails: outage(hour), duration: 3 * hour, messageSize: 256 << 10},
	}
}

func listPartialOutages() (incidents []incident) {
	traffic := buildTraffic(fivePerSecond, 15*minute, valid)
	for _, percent := range []int{10, 50, 90, 99} {
		incidents = append(incidents, incident{name: fmt.Sprintf("%d%% of calls fail for 10 min", percent), messages: traffic, fails: failDuring(outageStart, 10*minute, float64(percent)/100)})
	}
	return append(incidents, []incident{
		{name: "90% fail, backlog of 5,000", messages: buildBurst(5000, outageStart, valid), fails: failDuring(outageStart, 10*minute, 0.9)},
		{name: "90% fail, backlog of 30,000", messages: buildBurst(30_000, outageStart, valid), fails: failDuring(outageStart, 10*minute, 0.9)},
		{
			name: "Down for 25 s of each 30 s", messages: buildTraffic(5*second, hour, valid), duration: 2 * hour,
			fails: func(c call) bool { return c.now < 30*minute && c.now%(30*second) >= 5*second },
		},
		{
			name: "8 workers on 4 connections", messages: buildBurst(5000, outageStart, valid), workerCount: 8, failureTime: time.Millisecond,
			fails: func(c call) bool { return c.concurrentCount > 4 && c.random.Float64() < 0.9 },
		},
		{
			name: "One of four shards is down", fails: failAffectedDuring(0, 10*minute),
			messages: setKinds(buildTraffic(second, 10*minute, valid), affected, func(i int) bool { return i%4 == 0 }),
		},
		{
			name: "Down, but 2% need no call", fails: failAffectedDuring(outageStart, 10*minute),
			messages: append(buildTraffic(10*second, 15*minute, valid), buildTraffic(fivePerSecond, 15*minute, affected)...),
		},
		{name: "One of 3 replicas fails every call", messages: traffic, replicaCount: 3, fails: func(c call) bool { return c.replicaIndex == 0 }},
	}...)
}

func buildScattered() []message {
	return setKinds(buildBurst(5000, 0, valid), poison, func(i int) bool { return i%125 == 7 })
}

func listPoisonIncidents() []incident {
	addRun := func(count int) []message {
		return append(buildTraffic(fivePerSecond, hour, valid), buildBurst(count, outageStart, poison)...)
	}
	incidents := []incident{
		{name: "One poison message on an idle queue", messages: buildBurst(1, outageStart, poison), duration: day},
		{name: "Five poison messages on an idle queue", messages: buildBurst(5, outageStart, poison), duration: day},
		{name: "40 poison in 5,000", messages: buildScattered(), duration: 2 * day},
		{name: "40 poison in 5,000, 3 replicas", messages: buildScattered(), duration: 2 * day, replicaCount: 3},
		{name: "20% poison for 10 min", messages: append(buildTraffic(second/4, 2*hour, valid), buildTraffic(second, 10*minute, poison)...), duration: 2 * hour},
		{name: "3,000 poison in a row", messages: addRun(3000), duration: 2 * hour},
		{name: "12,000 poison in a row", messages: addRun(12_000), duration: 2 * hour},
		{name: "1,000 poison of 256 KiB in a row", messages: addRun(1000), duration: 2 * hour, messageSize: 256 << 10},
		{
			name: "One branch fails for 1 h", graph: twoBranches, duration: hour + 5*minute,
			messages: setKinds(buildTraffic(second/20, hour, valid), poison, func(i int) bool { return i%2 == 1 }),
		},
	}
	for i := range incidents {
		incidents[i].fails = hasPoison
	}
	return incidents
}

func listBatchIncidents() []incident {
	callCounts := map[time.Duration]int{}
	limitRate := func(c call) bool {
		callCounts[c.now/second]++
		return callCounts[c.now/second] > 10
	}
	incidents := []incident{
		{name: "Batches, 1% poison", messages: markPoison(buildBurst(20_000, 0, valid), 0.01), fails: hasPoison, duration: 2 * hour},
		{name: "Batches, 5% poison", messages: markPoison(buildBurst(20_000, 0, valid), 0.05), fails: hasPoison, duration: 2 * hour},
		{name: "Batches, 40 poison in 5,000", messages: buildScattered(), fails: hasPoison, duration: day},
		{name: "Batches, ten calls a second", messages: buildBurst(5000, 0, valid), fails: limitRate, failureTime: 2 * time.Millisecond, successTime: second / 5},
		{name: "Batches, down for 10 min", messages: buildBurst(5000, outageStart, valid), fails: failDuring(outageStart, 10*minute, 1)},
		{name: "Batches, 90% fail", messages: buildBurst(5000, outageStart, valid), fails: failDuring(outageStart, 10*minute, 0.9)},
	}
	for i := range incidents {
		incidents[i].workerCount, incidents[i].batchSize = 8, 100
	}
	return incidents
}

func listKeyedIncidents() []incident {
	poisonHeads := buildBurst(2412, 0, valid)
	for i := range poisonHeads {
		poisonHeads[i].key = i % 12
	}
	for key := 12; key < 17; key++ {
		poisonHeads = append(poisonHeads, message{sentAt: outageStart, key: key})
	}
	return []incident{
		{
			name: "FIFO, one group, five poison in a row", fails: hasPoison, duration: 2 * day, keyCount: 1,
			messages: append(buildBurst(5, 0, poison), buildTraffic(10*second, hour, valid)...),
		},
		{name: "FIFO, one group, down for 30 min", messages: buildTraffic(second, hour, valid), fails: failDuring(outageStart, 30*minute, 1), duration: 3 * hour, keyCount: 1},
		{name: "FIFO, 50 groups, down for 4 h", messages: buildBurst(1000, outageStart, valid), fails: failDuring(outageStart, 4*hour, 1), duration: 5 * hour, keyCount: 50},
		{name: "FIFO, 50 groups, 90% fail", messages: buildTraffic(fivePerSecond, 15*minute, valid), fails: failDuring(outageStart, 10*minute, 0.9), keyCount: 50},
		{name: "FIFO, 50 groups, 10% poison", messages: markPoison(buildTraffic(second/2, 2*hour, valid), 0.1), fails: hasPoison, duration: day, keyCount: 50},
		{
			name: "FIFO, 50 groups, one of 3 replicas fails", messages: buildTraffic(second/2, 15*minute, valid), duration: 35 * minute, replicaCount: 3, keyCount: 50,
			fails: func(c call) bool { return c.replicaIndex == 2 },
		},
		{
			name: "A log, 12 keys start with poison", messages: setKinds(poisonHeads, poison, func(i int) bool { return i < 12 }), fails: hasPoison,
			duration: day, workerCount: 4, isLog: true,
		},
		{name: "A log, down for 1 min, one record in 10 s", messages: buildTraffic(10*second, 2*minute, valid), fails: failDuring(15*second, minute, 1), attemptLimit: 5, isLog: true},
	}
}

// listIncidents returns new state on each call, since some incidents count their calls.
func listIncidents() []incident {
	return slices.Concat(listTotalOutages(), listPartialOutages(), listPoisonIncidents(), listBatchIncidents(), listKeyedIncidents())
}

func (r result) String() string {
	return fmt.Sprintf("dead %d, left %d, latency %v, poison %v, calls %d, suspended %d, requests %d",
		r.deadCount, r.leftCount, r.latency.Round(second/10), r.poisonLife.Round(second), r.callCount, r.peakSuspended, r.requestCount)
}

func TestIncidents(t *testing.T) {
	for i, in := range listIncidents() {
		if len(in.messages) > maxSmallIncident && !*full || len(in.messages) > maxShortIncident && testing.Short() {
			continue
		}
		t.Run(in.name, func(t *testing.T) {
			is := is.New(t)
			r := in.run(t)
			t.Log("protected:", r)
			if *full {
				t.Log("unprotected:", listIncidents()[i].run(t, stream.NoOutageProtection()))
			}
			limit := limits[in.name]
			is.True(r.deadCount <= limit.deadCount+maxUnrecognizedCount)
			is.True(r.leftCount <= limit.leftCount)
			is.True(r.latency <= limit.latency)
			is.True(r.poisonLife <= limit.poisonLife)
			is.True(r.callCount <= limit.callCount)
			is.True(r.peakSuspended <= 2*suspensionBound)
		})
	}
}
