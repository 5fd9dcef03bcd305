package engine

import (
	"context"
	"sync"
	"time"
)

// settlementTimeout is how long after the drain timeout brokers may still acknowledge.
const settlementTimeout = 3 * time.Second

// RunService runs service beside the stages, for work that outlasts them, such as a broker's deletes. Run waits for
// it. settled is closed when no more outcomes will come, and service must return soon after ctx ends.
func RunService(stage *Stage, service func(ctx context.Context, settled <-chan struct{})) {
	p := stage.Pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.state {
	case Built:
		stage.OnStart(func() { RunService(stage, service) })
	case Running, Stopping:
		p.services.start(p.values, service)
	}
}

// serviceGroup is the services of a pipeline, whose lock guards it. A pipeline without services allocates nothing for them.
type serviceGroup struct {
	running   sync.WaitGroup
	ctx       context.Context
	cancel    context.CancelFunc
	settled   chan struct{}
	isSettled bool
}

func (g *serviceGroup) start(values context.Context, service func(context.Context, <-chan struct{})) {
	if g.ctx == nil {
		if g.isSettled {
			return // Run waits for nothing, so it has ended in effect
		}
		g.ctx, g.cancel = context.WithCancel(values)
		g.settled = make(chan struct{})
	}
	g.running.Go(func() { service(g.ctx, g.settled) })
}

// stopServices tells the services that no more outcomes will come, and waits for them.
func (p *Pipeline) stopServices() {
	g := &p.services
	p.mu.Lock()
	g.isSettled = true
	hasServices, deadline := g.ctx != nil, p.deadline
	p.mu.Unlock()
	if !hasServices {
		return
	}
	defer g.cancel()
	close(g.settled)
	defer time.AfterFunc(max(time.Until(deadline), 0)+settlementTimeout, g.cancel).Stop()
	g.running.Wait()
}
