package postgres

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	defaultPollInterval  = 100 * time.Millisecond
	defaultLeaseDuration = 30 * time.Second
	minLeaseDuration     = time.Second
	batchSize            = 2000
)

var (
	pollInterval  = operator.NewSetting("PollInterval", func(d time.Duration) error { return argument.RequirePositive("PollInterval", d) })
	leaseDuration = operator.NewSetting("LeaseDuration", func(d time.Duration) error {
		if d < minLeaseDuration {
			return fmt.Errorf("LeaseDuration is %v: it must be at least %v", d, minLeaseDuration)
		}
		return nil
	})
	untilEmpty = operator.NewSetting[bool]("UntilEmpty", nil)
)

// PollInterval sets how long a [Source] waits after it has found nothing to claim. The default is 100 ms.
func PollInterval(d time.Duration) stream.Option { return pollInterval.NewOption(d) }

// LeaseDuration sets how long the messages of a [Source] stay leased after it has crashed. A source extends its leases for as long
// as it works on their messages, up to 12 hours. The default is 30 s, and the minimum is 1 s.
func LeaseDuration(d time.Duration) stream.Option { return leaseDuration.NewOption(d) }

// UntilEmpty ends a [Source] when it has nothing in flight and nothing to claim. It does not wait for messages that are delayed,
// are waiting for a retry, or are leased by another source.
func UntilEmpty() stream.Option { return untilEmpty.NewOption(true) }

// Source emits the messages of a queue. Any number of sources, in any number of processes, may share one.
//
// A message that is done is deleted. One that fails is retried, with the delay of [stream.Redeliver] or else after 1 s to 1 min,
// until stages.DeadLetter takes it. [stream.Snooze] moves its due time. Messages with one key are processed one at a time, in the
// order of their insertion among those that are committed, and one that fails or waits blocks only its own key.
//
// The source outlasts an outage of the database, and reports it as its health. Missing tables end Run.
func Source(p *stream.Pipeline, pool *pgxpool.Pool, queue string, opts ...stream.Option) stream.Stream[Message] {
	source, messages := broker.NewSource[Message](p, broker.Config{
		Kind: "postgres.Source", Options: opts, Address: "postgres:" + queue, Redelivery: broker.Ordered, HasKeys: true, CanHold: true,
	})
	stage := source.GetStage()
	stage.AddBuildErrors(argument.RequireNonNil("pool", pool != nil), requireSize("the queue's name", queue, maxNameSize))
	config := broker.DriverConfig{
		LeaseDuration: leaseDuration.Get(stage, defaultLeaseDuration), PollInterval: pollInterval.Get(stage, defaultPollInterval),
		BatchSize: batchSize, Linger: time.Millisecond,
		MaxConcurrentCalls: 1, // so that a key's acknowledgements arrive in order
	}
	stage.Describe("queue", queue)
	d := newDriver(pool, queue)
	d.endsWhenEmpty = untilEmpty.Get(stage, false)
	source.Serve(d, config)
	reportBacklog(stage, pool, d.queue)
	return messages
}

// driver implements broker.Driver on the tables.
type driver struct {
	pool          *pgxpool.Pool
	queue         []byte
	endsWhenEmpty bool
	// changeLock serializes extensions and settlements, so that each knows whether it settles the last row of a run, and none
	// moves a row that another has looked up.
	changeLock *semaphore.Weighted

	// Only Receive uses these.
	isSchemaChecked bool
	claimsRunsFirst bool
	cursor          claimCursor
	rotation        keyRotation
	// isRotationEmpty says that nothing was in flight or claimed since the current rotation over the keys began.
	isRotationEmpty bool
}

func newDriver(pool *pgxpool.Pool, queue string) *driver {
	return &driver{pool: pool, queue: []byte(queue), changeLock: semaphore.NewWeighted(1)}
}

// Receive claims rows with and without keys. The two kinds take turns at going first, so that neither starves the other.
func (d *driver) Receive(ctx context.Context, request *broker.Request) (deliveries []*delivery, err error) {
	if !d.isSchemaChecked {
		err = checkSchema(ctx, d.pool)
		d.isSchemaChecked = err == nil
	}
	claims := []func(context.Context, *claimLimits) ([]*delivery, error){d.claimUnordered, d.claimRunsWithWraparound}
	if d.claimsRunsFirst = !d.claimsRunsFirst; d.claimsRunsFirst {
		slices.Reverse(claims)
	}
	limits := newClaimLimits(request)
	for _, claim := range claims {
		if err == nil && !limits.isExhausted() {
			var claimed []*delivery
			claimed, err = claim(ctx, limits)
			deliveries = append(deliveries, claimed...)
		}
	}
	queue := string(d.queue)
	for _, claimed := range deliveries {
		claimed.Value.Queue = queue
	}
	d.isRotationEmpty = d.isRotationEmpty && err == nil && len(deliveries) == 0 && request.InFlight == 0
	request.AwaitsSettlement = d.endsWhenEmpty && len(deliveries) == 0
	switch {
	case stream.IsFatal(err):
		return deliveries, stream.Permanent(err)
	case d.endsWhenEmpty && d.isRotationEmpty && len(d.rotation.cursor) == 0:
		return nil, io.EOF
	}
	return deliveries, err
}

// claimRunsWithWraparound starts the next rotation at once if the rest of the current one is empty.
func (d *driver) claimRunsWithWraparound(ctx context.Context, limits *claimLimits) ([]*delivery, error) {
	for {
		startsRotation := len(d.rotation.cursor) == 0
		d.isRotationEmpty = d.isRotationEmpty || startsRotation
		deliveries, err := d.claimRuns(ctx, limits)
		if err != nil || len(deliveries) > 0 || startsRotation || len(d.rotation.cursor) > 0 || d.endsWhenEmpty && d.isRotationEmpty {
			return deliveries, err
		}
	}
}
