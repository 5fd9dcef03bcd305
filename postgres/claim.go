package postgres

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sluice/sluice/stream/broker"
)

type delivery = broker.Delivery[Message, *receipt]

// claimLimits is what is left of a request.
type claimLimits struct {
	broker.Request
	token int64
}

func newClaimLimits(request *broker.Request) *claimLimits {
	const maxClaimSize = 16 << 20 // so that a claim of large messages arrives well within their lease
	limits := &claimLimits{Request: *request, token: rand.Int64()}
	limits.MaxBytes = min(limits.MaxBytes, maxClaimSize)
	return limits
}

func (l *claimLimits) isExhausted() bool { return min(l.MaxCount, l.MaxHeads, l.MaxBytes) <= 0 }

// rescanInterval bounds how long a backlog delays a row that appears behind the cursor, as one does whose transaction commits late.
const rescanInterval = time.Second

// claimCursor is the last row that a source has claimed from a backlog. Until a vacuum, the index before it is full of the entries
// of deleted rows, which a claim from the start must pass.
type claimCursor struct {
	availableAt time.Time
	id          int64
	expiresAt   time.Time // by the process's clock
}

// The claim takes the rows after the cursor that have been available for longest.
// A row that still has a token lost its lease without a settlement.
// The sum of sizes excludes the current row, so that the first is always taken. octet_length does not read a value.
const claimUnorderedSQL = `
WITH locked AS (
	SELECT ctid, available_at, id, octet_length(body) + octet_length(attributes) AS size FROM sluice_messages
	WHERE queue = $1 AND key = '' AND available_at <= now() AND (available_at, id) > ($6::timestamptz, $7::bigint)
	ORDER BY available_at, id LIMIT $2 FOR UPDATE SKIP LOCKED
), sized AS (
	SELECT ctid, available_at, id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS preceding_size FROM locked
), last AS (
	SELECT max(available_at) AS available_at FROM sized WHERE preceding_size < $3::bigint
)
UPDATE sluice_messages
SET token = $4, available_at = now() + $5::bigint * interval '1 microsecond', failure_count = failure_count + (token IS NOT NULL)::integer
WHERE ctid = ANY (ARRAY(SELECT ctid FROM sized WHERE preceding_size < $3::bigint))
RETURNING ` + messageColumns + `,
	(SELECT available_at FROM last), (SELECT max(id) FROM sized JOIN last USING (available_at) WHERE preceding_size < $3::bigint)`

const messageColumns = `id, enqueued_at, due_at, failure_count, attributes, body`

// claimUnordered leases rows without a key, in one round trip.
func (d *driver) claimUnordered(ctx context.Context, limits *claimLimits) ([]*delivery, error) {
	var deliveries []*delivery
	cursor, maxCount := d.cursor, min(limits.MaxCount, limits.MaxHeads)
	isRescan := !time.Now().Before(cursor.expiresAt)
	start := pgtype.Timestamptz{Time: cursor.availableAt, Valid: true}
	if d.cursor = (claimCursor{}); isRescan {
		start.InfinityModifier = pgtype.NegativeInfinity
	}
	batch := &pgx.Batch{}
	batch.Queue(claimUnorderedSQL, d.queue, maxCount, limits.MaxBytes, limits.token, limits.LeaseDuration.Microseconds(), start, cursor.id).
		Query(func(rows pgx.Rows) (err error) {
			deliveries, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (*delivery, error) {
				return scanDelivery(row, limits.token, &cursor.availableAt, &cursor.id)
			})
			return err
		})
	if err := commitBatch(ctx, d.pool, batch); err != nil {
		return nil, err
	}
	slices.SortFunc(deliveries, func(a, b *delivery) int { return cmp.Compare(a.Receipt.id, b.Receipt.id) })
	limits.subtract(deliveries, len(deliveries))
	switch {
	case len(deliveries) == 0 && !isRescan: // an empty claim must mean that no row is available
		return d.claimUnordered(ctx, limits)
	case limits.isExhausted():
		if d.cursor = cursor; isRescan {
			d.cursor.expiresAt = time.Now().Add(rescanInterval)
		}
	}
	return deliveries, nil
}

func (l *claimLimits) subtract(deliveries []*delivery, headCount int) {
	l.MaxCount -= len(deliveries)
	l.MaxHeads -= headCount
	for _, claimed := range deliveries {
		l.MaxBytes -= claimed.Size
	}
}

// scanDelivery reads messageColumns, and any further columns into extraTargets.
func scanDelivery(row pgx.Row, token int64, extraTargets ...any) (*delivery, error) {
	var (
		r          = &receipt{token: token}
		claimed    = &delivery{Receipt: r}
		m          = &claimed.Value
		attributes string
	)
	if err := row.Scan(append([]any{&r.id, &m.EnqueuedAt, &m.DeliverAt, &r.failureCount, &attributes, &m.Body}, extraTargets...)...); err != nil {
		return nil, err
	}
	m.ID = strconv.FormatInt(r.id, 10) + "-" + strconv.FormatInt(m.EnqueuedAt.UnixMicro(), 10)
	m.Attempt, m.Attributes = int(r.failureCount)+1, decodeAttributes(attributes)
	claimed.ID, claimed.Attempt, claimed.SentAt, claimed.Size = m.ID, m.Attempt, m.EnqueuedAt, len(m.Body)+len(attributes)
	return claimed, nil
}
