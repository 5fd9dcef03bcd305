package simtest_test

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const callTimeout = 5 * time.Second

// interceptorChain holds the interceptors of a stage or a pipeline, outermost first.
type interceptorChain struct {
	interceptors               []stream.Interceptor
	onError, retries, timesOut bool
}

// addInterceptor appends interceptor to chain if enabled is true, and returns enabled.
func (c *consumer) addInterceptor(chain *interceptorChain, enabled bool, name string, interceptor stream.Interceptor) bool {
	if enabled {
		c.describe("+%s", name)
		chain.interceptors = append(chain.interceptors, interceptor)
	}
	return enabled
}

func (c *consumer) addErrorHandler(chain *interceptorChain, oneIn int) {
	chain.onError = c.addInterceptor(chain, c.graphRandom.oneIn(oneIn), "OnError", stages.OnError(func(_ context.Context, _ stream.Info, err error) error {
		if errors.Is(err, errHandledCause) {
			return nil
		}
		return err
	}))
}

// addBreaker scales the cooldown with the outage, to bound the number of probes.
func (c *consumer) addBreaker(chain *interceptorChain, oneIn int) {
	if cooldown := max(300*time.Millisecond, c.Outage.Duration/20); c.addInterceptor(chain, c.graphRandom.oneIn(oneIn), "Breaker", stages.Breaker(2, cooldown)) {
		c.breakerCooldown = cooldown
	}
}

func (c *consumer) pickPipelineInterceptors() []stream.Interceptor {
	d, chain, receives := c.graphRandom, &c.pipelineChain, c.DeadLetterReceives
	if c.Model == randomFailures && d.oneIn(4) {
		receives = 1 + d.IntN(3)
	}
	if receives > 0 {
		c.describe("DeadLetter(%d)", receives)
		c.hasDeadLetter = true
		chain.interceptors = append(chain.interceptors, sqs.DeadLetter(c.client, c.dead.Name(), receives))
	}
	if c.Model == attributedFailures {
		c.addErrorHandler(chain, 6)
		// A Timeout would also fail the sends of an sqs.Sink that a fault delays, which no callback can record.
		chain.timesOut = c.addInterceptor(chain, c.Faults == noFaults && d.oneIn(8), "Timeout", stages.Timeout(callTimeout))
		c.addBreaker(chain, 12)
	}
	return chain.interceptors
}

// addInterceptors adds random interceptors.
func (s *stage) addInterceptors() *stage {
	d, chain := s.graphRandom, &s.chain
	s.addErrorHandler(chain, 6)
	chain.retries = s.addInterceptor(chain, d.oneIn(4), "Retry", stages.Retry(3, 10*time.Millisecond))
	s.addBreaker(chain, 10)
	s.addInterceptor(chain, d.oneIn(10), "Limiter", stages.NewLimiter(1000, time.Second).Intercept)
	mayTimeOut := s.Failures > 0 && d.oneIn(10) || s.Model == attributedFailures && d.oneIn(5)
	chain.timesOut = s.addInterceptor(chain, mayTimeOut, "Timeout", stages.Timeout(callTimeout))
	if len(chain.interceptors) > 0 {
		s.opts = append(s.opts, stream.Intercept(chain.interceptors...))
	}
	return s
}

func (s *stage) hasErrorHandler() bool { return s.chain.onError || s.pipelineChain.onError }

func (s *stage) hasTimeout() bool {
	return s.chain.timesOut || s.pipelineChain.timesOut && !s.manualAck
}
