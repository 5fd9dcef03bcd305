package window

import (
	"errors"
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream/operator"
)

// config is what both modes know of a stage.
type config struct {
	stage         *operator.Stage
	spec          eventtime.Spec
	store         Store // nil in memory
	grace         time.Duration
	maxClockSkew  time.Duration
	idleTimeout   time.Duration
	earlyInterval time.Duration // 0 without early results
}

// readConfig reads the options of both modes, and checks the mode against the stage's inputs, which must all have been added.
func readConfig(stage *operator.Stage, spec eventtime.Spec) *config {
	c := &config{
		stage: stage, spec: spec, store: inStoreSetting.Get(stage, nil),
		grace: graceSetting.Get(stage, 0), maxClockSkew: clockSkewSetting.Get(stage, defaultMaxClockSkew),
		idleTimeout: idleTimeoutSetting.Get(stage, defaultIdleTimeout),
	}
	if spec.Kind != eventtime.Join {
		c.earlyInterval = earlyResultsSetting.Get(stage, 0)
	}
	if c.store != nil && spec.Location == time.Local {
		stage.AddBuildErrors(errors.New("time.Local can differ among the replicas that share a store: pass the result of time.LoadLocation"))
	}
	if err := validateSpec(spec); err != nil {
		stage.AddBuildErrors(err)
		c.spec = Tumbling(time.Second).spec // lets the rest of the stage be built, so that Run reports all its errors
	}
	stage.AddBuildErrors(validateMode(stage.GetProperties(), inMemorySetting.Get(stage, false), c.store != nil))
	stage.Describe("windows", c.spec.String())
	stage.Describe("grace", c.grace)
	stage.Describe("idle_timeout", c.idleTimeout)
	return c
}

func validateMode(properties operator.Properties, isInMemory, isInStore bool) error {
	switch {
	case isInMemory && isInStore:
		return errors.New("both window.InMemory and window.InStore are given: remove one")
	case isInStore && properties.FromShortLived:
		return errors.New("window.InStore needs a process that keeps running to emit its results, and this source lasts for " +
			"one invocation: use window.InMemory, or a long-running consumer")
	case isInStore:
		return nil
	case properties.KeyExclusive:
		return errors.New("a window in memory could never fill behind a FIFO queue, Kafka or ordering.GroupBy, where a key " +
			"has one unfinished item: pass window.InStore(store), or remove the GroupBy")
	case properties.FromBroker && !isInMemory:
		return errors.New("a broker feeds this stage, so choose its mode: window.InStore(store) gives exact results across " +
			"duplicates, restarts and replicas; window.InMemory() needs no database, but gives partial results that the sink must merge")
	}
	return nil
}
