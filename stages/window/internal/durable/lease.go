package durable

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

// Most results are completed within their first lease, with no other change to their windows. So the exchange that closes
// windows stores them as they will be when they are done, and one sharedLease in the stage's state says which of them are not.
// Completing such a result clears a bit, and neither reads nor writes its record.
//
// A transaction that loads a record whose bit is set sees it in the due queue. If it modifies the record, it stores it as it
// sees it, and clears the bit. That is how a record gets a lease of its own: by a new member, an extension or a retry, or
// because the shared lease has expired.

const (
	// maxSharedLeases bounds the size of the stage's state. Further claims get leases of their own.
	maxSharedLeases = 16
	recordIDSize    = len(storage.Digest{}) + 2*8
)

var errUnlistedRecords = errors.New("an expired lease has records that its list lacks")

// sharedLease is the lease of the windows that one exchange has closed. Their IDs are in a member of the series
// [Stage.getLeaseSeries], which is read only if the lease expires.
type sharedLease struct {
	// Nonce tells it from a lease with the same tokens that a restore of the store has undone.
	Nonce      int64 `json:"nonce"`
	FirstToken int64 `json:"first_token"`
	ExpiresAt  int64 `json:"expires_at"` // by the store's clock
	// Pending is a bitmap of the lease tokens, counted from FirstToken, whose records are not done.
	Pending []byte `json:"pending"`
}

func (l *sharedLease) isPending(token int64) bool {
	index := token - l.FirstToken
	return index >= 0 && index/8 < int64(len(l.Pending)) && l.Pending[index/8]&(1<<(index%8)) != 0
}

func (l *sharedLease) clearToken(token int64) {
	index := token - l.FirstToken
	l.Pending[index/8] &^= 1 << (index % 8)
}

func (l *sharedLease) isFinished() bool {
	return !slices.ContainsFunc(l.Pending, func(bits byte) bool { return bits != 0 })
}

func (s *Stage) getLeaseSeries() storage.Digest {
	return s.computeDigest(0, []byte("leases"), nil, nil)
}

func (s *Stage) buildListRange(l *sharedLease) storage.MemberRange {
	return storage.MemberRange{Series: s.getLeaseSeries(), MinTime: l.FirstToken, MaxTime: l.FirstToken}
}

// findSharedLease returns the lease in which token is pending, or nil.
func (tx *transaction) findSharedLease(token int64) *sharedLease {
	index := slices.IndexFunc(tx.state.Leases, func(l *sharedLease) bool { return l.isPending(token) })
	if index < 0 {
		return nil
	}
	return tx.state.Leases[index]
}

// claimClosed claims windows that leave the open queue, under one lease if the state has capacity for it.
func (tx *transaction) claimClosed(closed []*record) []*Claim {
	claims := make([]*Claim, len(closed))
	for i, r := range closed {
		claims[i] = tx.claimRecord(r) // their tokens are consecutive
	}
	if len(closed) == 0 || len(tx.state.Leases) >= maxSharedLeases {
		return claims
	}
	l := &sharedLease{Nonce: rand.Int64() | 1, FirstToken: closed[0].leaseToken, ExpiresAt: closed[0].due, Pending: make([]byte, (len(closed)+7)/8)}
	list := make([]byte, 0, len(closed)*recordIDSize)
	for i, r := range closed {
		l.Pending[i/8] |= 1 << (i % 8)
		r.isStoredAsDone, claims[i].leaseNonce = true, l.Nonce
		list = append(list, r.id.Series[:]...)
		list = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(list, uint64(r.id.Start)), uint64(r.id.Serial))
	}
	series := tx.getLeaseSeries()
	tx.state.Leases = append(tx.state.Leases, l)
	tx.changes.InsertMembers = append(tx.changes.InsertMembers,
		storage.Member{ID: buildEntryID(l.FirstToken, getSuffix(series)), Series: series, Time: l.FirstToken, Value: list})
	return claims
}

// resolveSharedLease gives a record that was just decoded its actual queue.
func (tx *transaction) resolveSharedLease(r *record) {
	if r.queue != queueDone || r.leaseToken == 0 {
		return
	}
	if l := tx.findSharedLease(r.leaseToken); l != nil {
		r.queue, r.storedQueue, r.due, r.sharedToken = queueDue, queueDue, l.ExpiresAt, r.leaseToken
	} else {
		r.leaseToken, r.attemptCount = 0, 0
	}
}

// completeShared completes claim if it still has its shared lease. It refuses after the expiry, at which
// the record's retention began.
func (tx *transaction) completeShared(claim *Claim) (isCompleted bool) {
	l := tx.findSharedLease(claim.leaseToken)
	if l == nil || l.Nonce != claim.leaseNonce || l.ExpiresAt < tx.snapshot.Now {
		return false
	}
	l.clearToken(claim.leaseToken)
	tx.state.PendingCount--
	return true
}

// pruneSharedLeases takes the modified records out of their shared leases, and removes the leases that have no others.
func (tx *transaction) pruneSharedLeases() {
	for _, r := range tx.modified {
		if r.sharedToken != 0 {
			tx.findSharedLease(r.sharedToken).clearToken(r.sharedToken)
		}
	}
	tx.state.Leases = slices.DeleteFunc(tx.state.Leases, func(l *sharedLease) bool {
		if !l.isFinished() {
			return false
		}
		tx.changes.DeleteMembers = slices.Insert(tx.changes.DeleteMembers, 0, tx.buildListRange(l))
		tx.changes.MaxDeletedMembers++
		return true
	})
}

// findExpiredLease returns a shared lease that has expired, or nil.
func (tx *transaction) findExpiredLease() *sharedLease {
	if len(tx.state.Leases) > 0 && tx.state.Leases[0].ExpiresAt <= tx.snapshot.Now { // the oldest is first
		return tx.state.Leases[0]
	}
	return nil
}

// splitLease stores the pending records of expired in the due queue, where any replica can claim them.
func (s *Stage) splitLease(ctx context.Context, expired *sharedLease) error {
	var request storage.Request
	readCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := s.Store.ReadMembers(readCtx, []storage.MemberRange{s.buildListRange(expired)}, 1, func(_ int, list storage.Member) {
		for i := range len(list.Value) / recordIDSize {
			if data := list.Value[i*recordIDSize:]; expired.isPending(expired.FirstToken + int64(i)) {
				start, serial := binary.BigEndian.Uint64(data[16:]), binary.BigEndian.Uint64(data[24:])
				request.Ranges = append(request.Ranges, buildIDRange(storage.RecordID{Series: storage.Digest(data), Start: int64(start), Serial: int64(serial)}))
			}
		}
	})
	if err != nil {
		return err
	}
	_, err = s.transact(ctx, request, func(tx *transaction) error {
		for _, r := range tx.loaded {
			if r.sharedToken != 0 {
				tx.markModified(r)
			}
		}
		if len(tx.modified) == 0 && slices.ContainsFunc(tx.state.Leases, func(l *sharedLease) bool { return l.Nonce == expired.Nonce }) {
			return errUnlistedRecords
		}
		return nil
	})
	return err
}
