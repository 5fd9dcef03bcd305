package stream_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const (
	backlogSize    = 50
	outageDuration = 5 * time.Minute
)

// startOutage runs a backlog of messages with two attempts each into the sink "save", which fails until outageDuration has passed.
func startOutage(h *flowtest.Harness, interceptors ...stream.Interceptor) *flowtest.LeaseBroker {
	b, in := h.AddLeaseBroker(backlogSize, broker.Config{CanHold: true})
	b.Redeliver, b.MaxAttempts = true, 2
	deadLetter := stages.DeadLetter(2, func(context.Context, int, string, error) error { return nil })
	stages.AckSink(in, func(context.Context, int) error {
		if time.Sleep(time.Millisecond); h.Elapsed() < outageDuration {
			return flowtest.ErrInjected
		}
		return nil
	}, stream.Name("save"), stream.Intercept(deadLetter), stream.Intercept(interceptors...))
	h.Start()
	return b
}

// assertRecovery waits for the end of the run, and asserts that every message was saved and that the snapshot shows no outage.
func assertRecovery(is *is.I, h *flowtest.Harness, b *flowtest.LeaseBroker) {
	is.Helper()
	is.NoErr(h.Wait())
	is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", backlogSize))
	source, sink := h.GetStageSnapshot("LeaseBroker"), h.GetStageSnapshot("save")
	is.Equal(sink.DeadLettered, uint64(0))
	is.Equal(sink.Trouble, "")
	is.Equal(source.PauseReason, "")
	is.Equal(source.Held, 0)
}

func TestOutageIsInLogAndSnapshotUntilStageSucceeds(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b := startOutage(h)
		flowtest.AdvanceTime(time.Minute)
		is.True(h.HasLogLine("level=WARN", "messages are suspended", "outage=", "save", "injected failure"))
		source, sink := h.GetStageSnapshot("LeaseBroker"), h.GetStageSnapshot("save")
		is.True(!source.Paused)
		is.Equal(source.Held, backlogSize)
		is.Equal(sink.Suspended, backlogSize)
		is.Equal(sink.SuspendReasons, map[string]int{"outage": backlogSize})
		is.True(strings.Contains(sink.Trouble, "outage") && strings.Contains(sink.Trouble, "injected failure"))
		is.Equal(sink.LastError, "injected failure")
		is.True(time.Since(sink.LastErrorAt) < 10*time.Second)
		is.Equal(h.Pipeline.HealthSnapshot().Stages[1].Trouble, sink.Trouble)

		assertRecovery(is, h, b)
		is.True(h.HasLogLine("no message is suspended any more", "save"))
		is.True(h.Elapsed() < outageDuration+15*time.Second)
	})
}

func TestDrainHidesSuspendedMessages(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b := startOutage(h)
		flowtest.AdvanceTime(time.Minute)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("r", backlogSize))
		is.Equal(b.GetLastOutcome(backlogSize-1).Delay, 5*time.Minute)
		is.True(h.Elapsed() < time.Minute+time.Second)
	})
}

func TestNoOutageProtectionLetsOutageDeadLetterBacklog(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b := startOutage(h)
		is.NoErr(h.Wait())
		is.Equal(h.GetStageSnapshot("save").DeadLettered, uint64(backlogSize))
		is.Equal(b.GetOutcomeHistory(backlogSize-1), "fd")
		is.True(h.Elapsed() < 2*time.Second)
		is.True(!h.HasLogLine("suspended"))
	}, stream.NoOutageProtection())
}

func TestOpenBreakerIsInLogAndSnapshotAndDeadLettersNothing(t *testing.T) {
	for name, opts := range map[string][]stream.Option{"default": nil, "NoOutageProtection": {stream.NoOutageProtection()}} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b := startOutage(h, stages.Breaker(3, 10*time.Second))
			flowtest.AdvanceTime(time.Minute)
			is.True(h.HasLogLine("circuit breaker has opened", "save", "injected failure"))
			source, sink := h.GetStageSnapshot("LeaseBroker"), h.GetStageSnapshot("save")
			is.True(source.Paused && strings.Contains(source.PauseReason, "circuit breaker"))
			is.True(strings.Contains(sink.Trouble, "circuit breaker is open") && strings.Contains(sink.Trouble, "injected failure"))

			assertRecovery(is, h, b)
			is.True(h.HasLogLine("circuit breaker has closed", "save"))
		}, opts...)
	}
}

func TestSourceThatCannotHoldReportsFailuresOfOutageImmediately(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(backlogSize)
		stages.AckSink(in, func(context.Context, int) error { return flowtest.ErrInjected })
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("f", backlogSize))
		is.Equal(h.Elapsed(), time.Duration(0))
		is.True(!h.HasLogLine("suspended"))
	})
}

func TestNoOutageProtectionIsRejectedOnStage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		stages.AckSink(h.AddSliceSource(1), flowtest.NoopSink, stream.NoOutageProtection())
		is.True(flowtest.ErrorContainsAll(h.Run(), "AckSink", "NoOutageProtection"))
	})
}
