// Package storage is the contract between a window stage and its store. A store keeps ordered rows and runs
// transactions; it does not interpret what it keeps. Package durable holds the logic, and storetest checks the stores.
package storage

import (
	"context"
	"errors"
)

// ErrMisconfigured is in the error of a call that no retry can make succeed, as when a privilege is missing.
var ErrMisconfigured = errors.New("the window store is misconfigured")

// Digest identifies a series or a member. It includes the stage's name, so stages never share one.
type Digest [16]byte

// Member is an input. A store keeps one member for each ID.
type Member struct {
	ID     Digest
	Series Digest
	Time   int64
	Value  []byte
	// FormerID, if not zero, also makes the member a duplicate of one with that ID and the same Time. It is not stored.
	FormerID Digest
}

// MemberRange selects the members of Series with MinTime <= Time <= MaxTime.
type MemberRange struct {
	Series           Digest
	MinTime, MaxTime int64
	// MinID also excludes the members at MinTime whose ID is less. It lets a read continue after a given member.
	MinID Digest
	// EndID, if not zero, excludes the members whose ID is not less. Only a deletion uses it.
	EndID Digest
}

// Queue is the list that a record waits in, ordered by [Record.Due].
type Queue int16

// RecordID is a record's primary key. Serial is positive and unique within a stage.
type RecordID struct {
	Series Digest
	Start  int64
	Serial int64
}

// Record is the state of one window or result.
type Record struct {
	RecordID
	Queue Queue
	Due   int64
	Data  []byte
	// Locator is the store's own address of a record that it has read. It is valid until the transaction ends.
	Locator uint64
}

// RecordRange selects the last Limit records of Series with MinStart <= Start <= MaxStart, ordered by Start and Serial.
type RecordRange struct {
	Series             Digest
	MinStart, MaxStart int64
	// MaxSerial also excludes the records at MaxStart whose Serial is greater.
	MaxSerial int64
	Limit     int
}

// Scan selects the first Limit records of the stage's Queue with Due <= MaxDue.
type Scan struct {
	Queue  Queue
	MaxDue int64
	// IsRelative makes MaxDue an offset from the store's clock.
	IsRelative bool
	Limit      int
}

// Request is the first half of a transaction.
type Request struct {
	// Members are inserted unless their IDs exist. They are sorted by ID, without duplicates, so that concurrent
	// transactions lock them in the same order.
	Members []Member
	Ranges  []RecordRange
	Scans   []Scan
}

// Snapshot is what a transaction has read.
type Snapshot struct {
	Now      int64    // the store's clock, in nanoseconds since the Unix epoch
	State    []byte   // the stage's state; empty for a new stage
	Inserted []Digest // the IDs of the members that were new, in any order
	Records  []Record // of all ranges, in any order; a record is repeated for each range that selects it
	Scanned  []Record // of all scans, in the order of the scans and then by Due
}

// Changes is the second half of a transaction. A RecordID occurs in it at most once.
type Changes struct {
	State  []byte // nil keeps the state
	Insert []Record
	// Update and Delete have the RecordID and the Locator of the snapshot's records.
	Update, Delete []Record
	// InsertMembers are inserted unless their IDs exist. No Request may have one of their IDs.
	InsertMembers []Member
	// DeleteMembers must not overlap, and their MinID is not used. At most MaxDeletedMembers are deleted, range by range.
	DeleteMembers     []MemberRange
	MaxDeletedMembers int
}

// PlanFunc computes the changes of a transaction. It must not block or use the store.
type PlanFunc func(Snapshot) (Changes, error)

// Store keeps the state of any number of stages. Its methods are safe for concurrent use.
type Store interface {
	// Transact applies request, calls plan once with what it read, and applies the changes, atomically and durably.
	// Transactions of one stage are serializable. If plan fails, nothing changes and Transact returns that error.
	// After any other error the transaction may or may not have been committed.
	Transact(ctx context.Context, stage string, request Request, plan PlanFunc) (deletedMemberCount int, err error)

	// ReadMembers calls visit for at most limit members, ordered by the index of their range, then by Time, then by
	// ID. visit may keep the member's Value but not change it, and must not use the store.
	ReadMembers(ctx context.Context, ranges []MemberRange, limit int, visit func(rangeIndex int, member Member)) error
}
