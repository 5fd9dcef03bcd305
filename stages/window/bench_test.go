package window_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stream"
)

type click struct {
	user string
	at   time.Time
}

func getClickUser(c click) string { return c.user }

func getClickTime(c click) time.Time { return c.at }

// generateClicks returns four million clicks in order, in two one-minute windows, from the keys in turn.
func generateClicks(keyCount int) []click {
	const clickCount = 4_000_000
	users := make([]string, keyCount)
	for i := range users {
		users[i] = fmt.Sprint("user-", i)
	}
	clicks := make([]click, clickCount)
	for i := range clicks {
		clicks[i] = click{users[i%keyCount], pastTime.Add(time.Duration(i) * (2 * time.Minute / clickCount))}
	}
	return clicks
}

// listInLoop is the baseline for Collect. It is as countOrderedInLoop, with a slice for each key.
func listInLoop(clicks []click) (total int) {
	lists, current := map[string][]click{}, int64(0)
	for i, c := range clicks {
		lists[c.user], current = append(lists[c.user], c), c.at.Unix()/60
		if i == len(clicks)-1 || clicks[i+1].at.Unix()/60 != current {
			for _, list := range lists {
				total += len(list)
			}
			clear(lists)
		}
	}
	return total
}

// countInLoop is the baseline for Aggregate. It keeps a count for each key and window, so the input may be in any order.
func countInLoop(clicks []click) (total int) {
	type windowID struct {
		user  string
		start int64
	}
	counts := map[windowID]int{}
	for _, c := range clicks {
		counts[windowID{c.user, c.at.Truncate(time.Minute).Unix()}]++
	}
	for _, count := range counts {
		total += count
	}
	return total
}

// countOrderedInLoop is a faster baseline that relies on the order of the input, and empties its map at each window's end.
func countOrderedInLoop(clicks []click) (total int) {
	counts, current := map[string]int{}, int64(0)
	flush := func() {
		for _, count := range counts {
			total += count
		}
		clear(counts)
	}
	for _, c := range clicks {
		if minute := c.at.Unix() / 60; minute != current {
			flush()
			current = minute
		}
		counts[c.user]++
	}
	flush()
	return total
}

func foldInPipeline[V any](b *testing.B, clicks []click, build func(stream.Stream[click]) stream.Stream[window.Result[string, V]], countMembers func(V) int) (total int) {
	p := stream.New()
	stages.AckSink(build(stream.FromSlice(p, clicks)), func(_ context.Context, r window.Result[string, V]) error {
		total += countMembers(r.Value)
		return nil
	})
	if err := p.Run(b.Context()); err != nil {
		b.Fatal(err)
	}
	return total
}

// BenchmarkMemory compares tumbling windows in memory with a hand-written loop over a map. An iteration is a whole run.
func BenchmarkMemory(b *testing.B) {
	countClicks := func(clicks []click) int { return len(clicks) }
	for _, keyCount := range []int{1, 1_000_000} {
		clicks := generateClicks(keyCount)
		measure := func(name string, run func(*testing.B) int) {
			b.Run(fmt.Sprintf("keys=%d/%s", keyCount, name), func(b *testing.B) {
				for b.Loop() {
					if total := run(b); total != len(clicks) {
						b.Fatalf("the windows have %d members, expected %d", total, len(clicks))
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(clicks)), "ns/item")
			})
		}
		measure("count/loop", func(*testing.B) int { return countInLoop(clicks) })
		measure("count/ordered-loop", func(*testing.B) int { return countOrderedInLoop(clicks) })
		measure("count/Aggregate", func(b *testing.B) int {
			return foldInPipeline(b, clicks, func(in stream.Stream[click]) stream.Stream[window.Result[string, int]] {
				return window.Aggregate(in, window.Tumbling(time.Minute), getClickUser, getClickTime, func(count int, _ click) int { return count + 1 }, nil)
			}, func(count int) int { return count })
		})
		measure("list/ordered-loop", func(*testing.B) int { return listInLoop(clicks) })
		measure("list/Collect", func(b *testing.B) int {
			return foldInPipeline(b, clicks, func(in stream.Stream[click]) stream.Stream[window.Result[string, []click]] {
				return window.Collect(in, window.Tumbling(time.Minute), getClickUser, getClickTime)
			}, countClicks)
		})
	}
}
