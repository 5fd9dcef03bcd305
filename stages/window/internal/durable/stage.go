// Package durable is the logic of a window stage whose state is in a store. It works on encoded keys and values, and
// starts no goroutines.
//
// Each input is stored once, as a member. Each window is a record, which moves between three queues:
//
//	open  -- the watermark passes its end -->  due  -- its result is done downstream -->  done  -- retention --> purged
//
// A new member moves a done window back to open. A retraction or a join's pair is a record too, which is created in
// the due queue and deleted when it is done. Every step is one serializable transaction of the stage, and takes its
// revisions from one counter.
package durable

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

const (
	// formatVersion is the version of the encodings of stageState, of a record's data and of digests.
	formatVersion = 1
	// MaxRecords bounds the records that one transaction reads or creates, and so the partners of a join's input.
	MaxRecords = 20_000
	// callTimeout ends a call to a store that does not answer, so that it is retried on another connection.
	callTimeout = 30 * time.Second
)

// ErrIncompatibleState is in the error of any call that finds state which it cannot use. A retry does not help.
var ErrIncompatibleState = errors.New("incompatible window state")

// Stage is one replica's access to the state of a stage. The exported fields must not change after the first call.
type Stage struct {
	Store     storage.Store
	Name      string
	Spec      eventtime.Spec
	Grace     time.Duration
	Retention time.Duration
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
	Purged    eventtime.Span      `json:"purged"`
	Watermark eventtime.Watermark `json:"watermark"`
	Pass      closingPass         `json:"pass"`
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
}

// transact runs a transaction in which apply modifies the decoded state.
func (s *Stage) transact(ctx context.Context, request storage.Request, apply func(*transaction) error) (deletedMemberCount int, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.Store.Transact(ctx, s.Name, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
		tx := &transaction{Stage: s, snapshot: snapshot}
		if err := tx.decodeSnapshot(); err != nil {
			return storage.Changes{}, fmt.Errorf("%w under the name %q: %w", ErrIncompatibleState, s.Name, err)
		}
		if err := apply(tx); err != nil {
			return storage.Changes{}, err
		}
		return tx.encodeChanges()
	})
}

func (tx *transaction) decodeSnapshot() error {
	tx.state = stageState{Version: formatVersion, Spec: tx.Spec}
	if len(tx.snapshot.State) > 0 {
		if err := json.Unmarshal(tx.snapshot.State, &tx.state); err != nil {
			return err
		}
	}
	if tx.state.Version != formatVersion {
		return fmt.Errorf("it has format version %d, but this release of Sluice requires version %d", tx.state.Version, formatVersion)
	}
	if tx.state.Spec != tx.Spec {
		return fmt.Errorf("it holds %v, but the stage has %v: give the stage another stream.Name", &tx.state.Spec, &tx.Spec)
	}
	tx.byID = make(map[storage.RecordID]*record, len(tx.snapshot.Records)+len(tx.snapshot.Scanned))
	for _, stored := range tx.snapshot.Records {
		if tx.byID[stored.RecordID] == nil {
			r, err := decodeRecord(stored)
			if err != nil {
				return err
			}
			tx.byID[stored.RecordID], tx.loaded = r, append(tx.loaded, r)
		}
	}
	for _, stored := range tx.snapshot.Scanned {
		if tx.byID[stored.RecordID] == nil {
			r, err := decodeRecord(stored)
			if err != nil {
				return err
			}
			tx.byID[stored.RecordID] = r
		}
		tx.scanned = append(tx.scanned, tx.byID[stored.RecordID])
	}
	return nil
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
	tx.state.PendingCount = tx.countPending()
	for _, r := range tx.modified {
		if r.storedQueue != queueNone && (r.queue == queueNone || r.id.Start != r.span.Start) {
			tx.changes.Delete = append(tx.changes.Delete, r.id)
		}
		if r.queue != queueNone {
			tx.changes.Put = append(tx.changes.Put, r.encode())
		}
	}
	state, err := json.Marshal(&tx.state)
	if !bytes.Equal(state, tx.snapshot.State) {
		tx.changes.State = state
	}
	return tx.changes, err
}

func (tx *transaction) incrementCounter() int64 {
	tx.state.Counter++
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
