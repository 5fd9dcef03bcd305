package durable

import (
	"context"
	"strconv"
	"strings"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

const (
	// pageSize is the number of members that one call to the store reads.
	pageSize = 8192

	retractionSuffix = "/retraction"
)

// Claim is a result that is leased to this replica.
type Claim struct {
	Key                   []byte
	Span                  eventtime.Span
	Revision              int64
	Part                  int64 // 0 for a whole result
	Attempt               int   // counted from 1, for this revision
	IsRetraction, IsEarly bool
	// Values and HasValue are the left and right inputs of a join's result.
	Values   [2][]byte
	HasValue [2]bool

	id         storage.RecordID
	flags      recordFlags
	leaseToken int64
	leaseNonce int64 // of the shared lease that the claim began with, or 0
	stamp      int64 // the stage's counter at the end of the exchange
}

func newClaim(r *record) *Claim {
	return &Claim{
		Key: r.key, Span: r.span, Revision: r.revision, Part: r.part, Attempt: int(r.attemptCount),
		IsRetraction: r.hasFlag(flagRetraction), IsEarly: r.hasFlag(flagEarly),
		Values: r.values, HasValue: [2]bool{r.hasFlag(flagLeft), r.hasFlag(flagRight)},
		id: r.id, flags: r.flags, leaseToken: r.leaseToken,
	}
}

// FormatID returns an ID for the claimed revision that is the same for each of its attempts, in any replica.
func (s *Stage) FormatID(claim *Claim) string {
	id := s.Name + "/" + strconv.FormatInt(claim.Revision, 10)
	if claim.IsRetraction {
		id += retractionSuffix
	}
	return id
}

// IsRetractionID reports whether id, which [Stage.FormatID] has returned, is that of a retraction.
func IsRetractionID(id string) bool { return strings.HasSuffix(id, retractionSuffix) }

func (c *Claim) hasMembers() bool { return !c.IsRetraction && c.HasValue == [2]bool{} }

func (c *Claim) getMemberSpan() seriesSpan { return seriesSpan{c.id.Series, c.Span} }

// RetryFunc is given the result of each call to the store. After an error, it waits and reports whether to repeat the call.
type RetryFunc func(err error) (shouldRetry bool)

// readSpans visits each member of spans once, in the order of the spans and then of event time, a page at a time.
func (s *Stage) readSpans(ctx context.Context, spans []seriesSpan, retry RetryFunc, visit func(spanIndex int, member storage.Member)) error {
	ranges := make([]storage.MemberRange, len(spans))
	for i, span := range spans {
		ranges[i] = span.buildMemberRange()
	}
	for next := 0; next < len(ranges); {
		first, end, memberCount := next, min(next+pageSize, len(ranges)), 0
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		err := s.Store.ReadMembers(callCtx, ranges[first:end], pageSize, func(rangeIndex int, member storage.Member) {
			next, memberCount = first+rangeIndex, memberCount+1
			ranges[next].MinTime, ranges[next].MinID = member.Time, incrementDigest(member.ID)
			visit(next, member)
		})
		cancel()
		if shouldRetry := retry(err); err != nil && !shouldRetry {
			return err
		}
		if err == nil && memberCount < pageSize {
			next = end
		}
	}
	return nil
}

func incrementDigest(digest storage.Digest) storage.Digest {
	for i := len(digest) - 1; i >= 0; i-- {
		if digest[i]++; digest[i] != 0 {
			break
		}
	}
	return digest
}
