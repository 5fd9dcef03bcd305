package simtest_test

import (
	"fmt"
	"strings"
)

// keyMonitor checks a keyed stage, whose key function observes the items in the order that it must preserve.
type keyMonitor struct {
	name         string
	limit        int
	arrivalCount int
	arrivals     map[part]arrival    // the latest arrival of each part, which a local retry replaces
	latest       map[int]int         // by key, the last arrival that a callback has begun on
	runningCalls map[int]map[int]int // by key and arrival, the callbacks that are running
}

type arrival struct{ key, index int }

// newKeyMonitor returns a monitor, and the key function for its stage.
func (c *consumer) newKeyMonitor(kind string, limit int, key func(part) int) (*keyMonitor, func(part) int) {
	g := &keyMonitor{fmt.Sprint(kind, len(c.graph)), limit, 0, map[part]arrival{}, map[int]int{}, map[int]map[int]int{}}
	c.describe("%s(%d)", g.name, limit)
	c.addKeyFunc(key)
	return g, func(p part) int {
		c.injectCrash(g.name, p)
		c.withLock(func() { g.arrivalCount++; g.arrivals[p] = arrival{key(p), g.arrivalCount} })
		return key(p)
	}
}

// findArrival returns the arrival of p, or of the part that p is derived from.
func (g *keyMonitor) findArrival(p part) arrival {
	for {
		if a, ok := g.arrivals[p]; ok {
			return a
		}
		p.path = p.path[:strings.LastIndex(p.path, "/")]
	}
}

func (g *keyMonitor) enter(s *stage, p part) {
	a := g.findArrival(p)
	if g.runningCalls[a.key] == nil {
		g.runningCalls[a.key] = map[int]int{}
	}
	if g.runningCalls[a.key][a.index]++; len(g.runningCalls[a.key]) > g.limit {
		s.reportMessageViolation("key limit", p.message, "%s began %v in %s while its key was at the limit of %s", s.consumer.name, p, s.name, g.name)
	}
	if g.limit == 1 && a.index < g.latest[a.key] {
		s.reportMessageViolation("key order", p.message, "%s began %v in %s after a later item of %s", s.consumer.name, p, s.name, g.name)
	}
	g.latest[a.key] = a.index
}

func (g *keyMonitor) leave(p part) {
	a := g.findArrival(p)
	if g.runningCalls[a.key][a.index]--; g.runningCalls[a.key][a.index] == 0 {
		delete(g.runningCalls[a.key], a.index)
	}
}
