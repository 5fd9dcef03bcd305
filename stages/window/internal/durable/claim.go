package durable

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// pageSize is the number of members that one call to the store reads.
const pageSize = 8192

// Claim is a result that is leased to this replica.
type Claim struct {
	Key          []byte
	Span         eventtime.Span
	Revision     int64
	Attempt      int // counted from 1, for this revision
	IsPartial    bool
	IsRetraction bool
	// Values and HasValue are the left and right inputs of a join's result.
	Values   [2][]byte
	HasValue [2]bool

	id         storage.RecordID
	leaseToken int64
	unread     storage.MemberRange
}

func newClaim(r *record) *Claim {
	return &Claim{
		Key: r.key, Span: r.span, Revision: r.revision, Attempt: int(r.attemptCount),
		IsPartial: r.hasFlag(flagPartial), IsRetraction: r.hasFlag(flagRetraction),
		Values: r.values, HasValue: [2]bool{r.hasFlag(flagLeft), r.hasFlag(flagRight)},
		id: r.id, leaseToken: r.leaseToken,
		unread: storage.MemberRange{Series: r.id.Series, MinTime: r.span.Start, MaxTime: r.span.End - 1},
	}
}

// FormatID returns an ID for the claimed revision that is the same for each of its attempts, in any replica.
func (s *Stage) FormatID(claim *Claim) string { return fmt.Sprintf("%s/%d", s.Name, claim.Revision) }

// HasMembers reports whether the claim's value must be read with [Stage.ReadMembers].
func (c *Claim) HasMembers() bool { return !c.IsRetraction && c.HasValue == [2]bool{} }

// ReadMembers visits the next page of the claims' members, in the order of the claims and then of event time. It
// returns how many of the claims have been read to their end. Call it again with the others, also after an error:
// each member is visited once.
//
// A page is read outside the claim's transaction, so it can include a member that was written later. That write has
// made a higher revision due.
func (s *Stage) ReadMembers(ctx context.Context, claims []*Claim, visit func(claimIndex int, eventTime int64, value []byte)) (finishedCount int, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ranges := make([]storage.MemberRange, len(claims))
	for i, claim := range claims {
		ranges[i] = claim.unread
	}
	var memberCount int
	err = s.Store.ReadMembers(ctx, ranges, pageSize, func(claimIndex int, member storage.Member) {
		unread := &claims[claimIndex].unread
		unread.MinTime, unread.MinID = member.Time, incrementDigest(member.ID)
		memberCount, finishedCount = memberCount+1, claimIndex
		visit(claimIndex, member.Time, member.Value)
	})
	if err == nil && memberCount < pageSize {
		finishedCount = len(claims)
	}
	return finishedCount, err
}

func incrementDigest(digest storage.Digest) storage.Digest {
	for i := len(digest) - 1; i >= 0; i-- {
		if digest[i]++; digest[i] != 0 {
			break
		}
	}
	return digest
}
