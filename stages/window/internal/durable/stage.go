// Package durable is the logic of a window stage whose state is in a store. It works on encoded keys and values, and
// starts no goroutines.
//
// Each input is stored once, as a member. Each window is a record, which moves between three queues:
//
//	open  -- the watermark passes its end -->  due  -- its result is done downstream -->  done  -- retention --> purged
//
// A new member moves a done window back to open. A retraction or a join's pair is a record too, which is created in
// the due queue and deleted when it is done. Every step is one serializable transaction of the stage, and takes its
// revisions from one counter, which is never behind the store's clock in microseconds. So they also increase after the store
// has been restored from a backup.
//
// Windows that close together share a lease, which saves a write of each. See lease.go.
//
// Beside its members, a key has up to three logs, whose entries are stored as members of other series. See log.go.
package durable

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

const (
	// formatVersion is the version of the encodings of stageState, of a record's data and of digests. See upgrade.go.
	formatVersion = 2
	// MaxRecords bounds the records that one transaction reads or creates, and so the partners of a join's input.
	MaxRecords = 20_000
	// callTimeout ends a call to a store that does not answer, so that it is retried on another connection.
	callTimeout = 30 * time.Second
)

// ErrIncompatibleState is in the error of any call that finds state which it cannot use. A retry does not help.
var ErrIncompatibleState = errors.New("incompatible window state")

// errRollback ends a transaction without changes.
var errRollback = errors.New("the transaction was rolled back")

// Stage is one replica's access to the state of a stage. The exported fields must not change after the first call.
type Stage struct {
	Store     storage.Store
	Name      string
	Spec      eventtime.Spec
	Grace     time.Duration
	Retention time.Duration
	// IdleTimeout is how far the watermark is behind the store's clock while all replicas are idle.
	IdleTimeout time.Duration
	// EarlyInterval, if positive, is how soon an open window that has changed gives an early result.
	EarlyInterval time.Duration
	// CachesAccumulators says that [Stage.Build] is given an [Aggregator] with a Merge function.
	CachesAccumulators bool
	// Replica is unique to this value. GetWatermark returns its watermark, which must not have passed an input that is being
	// written. It is called under the stage's lock.
	Replica      string
	GetWatermark func() int64
	Types        Types

	isOpen, checksFormerIDs atomic.Bool
}

// stageState is the part of the state that belongs to no window.
type stageState struct {
	Version int            `json:"version"`
	Spec    eventtime.Spec `json:"spec"`
	// Counter is the last number that was used as a revision, a serial number or a lease token.
	Counter int64 `json:"counter"`
	// WriteCount is the number of transactions that have stored new inputs.
	WriteCount int64 `json:"write_count"`
	// PendingCount is the number of records in the open and due queues.
	PendingCount int64 `json:"pending_count"`
	// Purged covers every window whose purge has begun.
	Purged eventtime.Span `json:"purged"`
	// Replicas has the watermarks of the replicas that are not idle.
	Replicas map[string]replicaState `json:"replicas,omitempty"`
	Pass     closingPass             `json:"pass"`
	Leases   []*sharedLease          `json:"leases,omitempty"`
	// FormerIDsUntil is the time until which members may have the IDs of version 1, by the store's clock.
	FormerIDsUntil int64 `json:"former_ids_until,omitzero"`
}

// computeDigest hashes the stage's name, a join's side and parts, in an unambiguous encoding.
func (s *Stage) computeDigest(side int, parts ...[]byte) storage.Digest {
	buffer := append(append(make([]byte, 0, 256), s.Name...), 0, byte(side))
	for _, part := range parts {
		buffer = append(binary.AppendUvarint(buffer, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(buffer)
	return storage.Digest(sum[:])
}

// transaction is the decoded snapshot of a store's transaction, with the changes that were made to it.
type transaction struct {
	*Stage
	snapshot storage.Snapshot
	state    stageState
	byID     map[storage.RecordID]*record
	loaded   []*record // of the ranges, without repeats
	scanned  []*record
	modified []*record
	changes  storage.Changes

	purging   []*record // the windows that a write has found in the middle of their purge
	isUpgrade bool      // the snapshot has version 1
}

// transact runs a transaction in which apply modifies the decoded state.
func (s *Stage) transact(ctx context.Context, request storage.Request, apply func(*transaction) error) (deletedMemberCount int, err error) {
	if err := s.Open(ctx); err != nil {
		return 0, err
	}
	return s.runTransaction(ctx, request, apply)
}

func (s *Stage) runTransaction(ctx context.Context, request storage.Request, apply func(*transaction) error) (deletedMemberCount int, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.Store.Transact(ctx, s.Name, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
		tx := &transaction{Stage: s, snapshot: snapshot}
		if err := tx.decodeSnapshot(); err != nil {
			return storage.Changes{}, s.wrapIncompatibility(err)
		}
		if err := apply(tx); err != nil {
			return storage.Changes{}, err
		}
		return tx.encodeChanges()
	})
}

func (s *Stage) wrapIncompatibility(err error) error {
	return fmt.Errorf("%w under the name %q: %w", ErrIncompatibleState, s.Name, err)
}

func (tx *transaction) decodeState() error {
	if len(tx.snapshot.State) == 0 {
		tx.state = stageState{Version: formatVersion, Spec: tx.Spec}
	} else if err := json.Unmarshal(tx.snapshot.State, &tx.state); err != nil {
		return err
	}
	if tx.state.Version == 1 {
		tx.upgradeState()
	}
	if tx.state.Version != formatVersion {
		return fmt.Errorf("it has format version %d, but this release of Sluice requires version %d", tx.state.Version, formatVersion)
	}
	if tx.state.Spec.Location = tx.Spec.Location; tx.state.Spec != tx.Spec {
		return fmt.Errorf("it holds %v, but the stage has %v: give the stage another stream.Name", &tx.state.Spec, &tx.Spec)
	}
	tx.checksFormerIDs.Store(tx.snapshot.Now < tx.state.FormerIDsUntil)
	return nil
}

func (tx *transaction) decodeSnapshot() error {
	if err := tx.decodeState(); err != nil {
		return err
	}
	tx.byID = make(map[storage.RecordID]*record, len(tx.snapshot.Records)+len(tx.snapshot.Scanned))
	for _, stored := range tx.snapshot.Records {
		if tx.byID[stored.RecordID] == nil {
			if err := tx.loadRecord(stored); err != nil {
				return err
			}
			tx.loaded = append(tx.loaded, tx.byID[stored.RecordID])
		}
	}
	for _, stored := range tx.snapshot.Scanned {
		if tx.byID[stored.RecordID] == nil {
			if err := tx.loadRecord(stored); err != nil {
				return err
			}
		}
		tx.scanned = append(tx.scanned, tx.byID[stored.RecordID])
	}
	return nil
}

func (tx *transaction) loadRecord(stored storage.Record) error {
	r, err := decodeRecord(stored)
	if err == nil {
		tx.resolveSharedLease(r)
		tx.byID[stored.RecordID] = r
	}
	return err
}

// countPending returns the stage's PendingCount after the modifications so far.
func (tx *transaction) countPending() int64 {
	count := tx.state.PendingCount
	for _, r := range tx.modified {
		if isPending(r.storedQueue) {
			count--
		}
		if isPending(r.queue) {
			count++
		}
	}
	return count
}

func (tx *transaction) encodeChanges() (storage.Changes, error) {
	tx.pruneSharedLeases()
	tx.state.PendingCount = tx.countPending()
	for _, r := range tx.modified {
		isStored, exists := r.storedQueue != queueNone, r.queue != queueNone
		if isStored && exists && r.id.Start == r.span.Start {
			tx.changes.Update = append(tx.changes.Update, r.encode())
			continue
		}
		if isStored {
			tx.changes.Delete = append(tx.changes.Delete, storage.Record{RecordID: r.id, Locator: r.locator})
		}
		if exists {
			tx.changes.Insert = append(tx.changes.Insert, r.encode())
		}
	}
	state, err := json.Marshal(&tx.state, json.Deterministic(true))
	if !bytes.Equal(state, tx.snapshot.State) {
		tx.changes.State = state
	}
	return tx.changes, err
}

func (tx *transaction) incrementCounter() int64 {
	tx.state.Counter = max(tx.state.Counter+1, tx.snapshot.Now/int64(time.Microsecond))
	return tx.state.Counter
}

// markModified has r written when the transaction commits.
func (tx *transaction) markModified(r *record) {
	if !r.isModified {
		r.isModified, tx.modified = true, append(tx.modified, r)
	}
}

// moveRecord puts r in queue, and ends its lease if it has one. Moving it to queueNone deletes it.
func (tx *transaction) moveRecord(r *record, queue storage.Queue, due int64) {
	r.queue, r.due, r.leaseToken = queue, due, 0
	tx.markModified(r)
}

// markDone starts r's retention, but not before r has ended, since members can still arrive on time until then.
func (tx *transaction) markDone(r *record) {
	r.attemptCount = 0
	tx.moveRecord(r, queueDone, max(tx.snapshot.Now, r.span.End))
}
