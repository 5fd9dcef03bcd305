package main

import "time"

func newResilienceSection() section {
	newShortResponses := func(name string, minSize, maxSize int) scenario {
		return scenario{
			name: name, sides: []side{sluiceConsumer}, timeBudget: 7 * time.Second,
			workload:    newBacklog(16_000, func(w *workload) { w.JobDuration, w.MinResponseSize, w.MaxResponseSize = 10*ms, minSize, maxSize }),
			comparisons: []comparison{{workerUtilization, "", requireAtLeast(0.75)}},
		}
	}
	newSharedJobs := func(name string, jobCount int, jobDuration time.Duration, isVirtualTime bool) scenario {
		return scenario{
			name: name, sides: []side{sluiceConsumer},
			workload: newBacklog(jobCount, func(w *workload) {
				w.ConsumerCount, w.WorkerCount, w.JobDuration, w.IsVirtualTime = 10, 1, jobDuration, isVirtualTime
			}),
			comparisons: []comparison{{durationOverIdeal, "", requireAtMost(1.25)}},
		}
	}
	return section{
		name: "resilience", title: "Short responses, long jobs and quotas", skipsBaseline: true,
		columns: []metric{itemCount, elapsedSeconds, throughput, requestsPerMessage, coresUsed, emulatorCoresUsed},
		method: "With short responses, one consumer has 64 workers and jobs of 10 ms. Each of ten consumers has one worker. " +
			"The FIFO producer calls SendAll for 1,000 groups, and its quota is 300 calls of ten messages a second. " +
			"In a rolling restart, one consumer is drained and replaced every 30 s; the jobs take 10 min and the redrive policy allows three receives. " +
			"A scenario in virtual time runs Sluice and the emulator in one process under testing/synctest, " +
			"so it includes the round trip of 20 ms and no CPU time.",
		scenarios: []scenario{
			newShortResponses("responses of 9 messages", 9, 9),
			newShortResponses("responses of 1 to 10 messages", 1, 10),
			newShortResponses("responses of 1 to 3 messages", 1, 3),
			newSharedJobs("ten consumers, 4,000 jobs of 10 ms", 4000, 10*ms, false),
			newSharedJobs("ten consumers, 100 jobs of 1 s (virtual time)", 100, time.Second, true),
			newSharedJobs("ten consumers, 10 jobs of 10 min (virtual time)", 10, 10*time.Minute, true),
			{
				name: "throttled FIFO producer (virtual time)", sides: []side{{name: sluiceName}},
				workload: newBacklog(150_000, func(w *workload) {
					w.IsSendOnly, w.IsVirtualTime, w.GroupCount, w.CallsPerSecond, w.BodySize = true, true, 1000, 300, 100
				}),
				comparisons: []comparison{
					{quotaUtilization, "", requireAtLeast(0.9)}, {throttledFraction, "", requireAtMost(0.1)}, {failedSendCount, "", requireAtMost(0)},
				},
			},
			{
				name: "three rolling restarts of ten consumers (virtual time)", sides: []side{sluiceConsumer},
				workload: newBacklog(100, func(w *workload) {
					w.ConsumerCount, w.WorkerCount, w.JobDuration, w.IsVirtualTime = 10, 1, 10*time.Minute, true
					w.RestartCount, w.MaxReceives = 3, 3
				}),
				comparisons: []comparison{{unstartedDeadCount, "", requireAtMost(0)}, {deadLetterCount, "", noTarget}},
			},
		},
	}
}
