// Package memstore is a window store in the memory of one process, for tests and demonstrations.
//
// It behaves as pgstore does, and works inside testing/synctest. Pipelines that share one store act as replicas, and
// a pipeline that starts after another has ended acts as a restart. The state is lost when the process ends, although
// the messages that it came from have been deleted, so do not use it in production.
package memstore

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/internal/treap"
)

// Store is a store for window.InStore. Any number of stages and pipelines can share it.
type Store struct {
	mu          sync.Mutex
	states      map[string][]byte
	records     map[storage.RecordID]*indexedRecord
	bySeries    index[storage.Digest]
	byQueue     index[queueID]
	memberTimes map[storage.Digest]int64 // by ID
	members     map[storage.Digest]*memberList
}

// New returns an empty store.
func New() *Store {
	return &Store{
		states:      map[string][]byte{},
		records:     map[storage.RecordID]*indexedRecord{},
		bySeries:    index[storage.Digest]{},
		byQueue:     index[queueID]{},
		memberTimes: map[storage.Digest]int64{},
		members:     map[storage.Digest]*memberList{},
	}
}

type queueID struct {
	stage string
	queue storage.Queue
}

type indexNode = treap.Node[*storage.Record]

type indexedRecord struct {
	record                storage.Record
	seriesNode, queueNode indexNode
}

// index is a set of ordered lists of records. It has no entry for an empty list.
type index[K comparable] map[K]treap.Tree[*storage.Record]

func (x index[K]) insert(key K, node *indexNode) {
	tree := x[key]
	tree.Insert(node)
	x[key] = tree
}

func (x index[K]) remove(key K, node *indexNode) {
	tree := x[key]
	tree.Remove(node)
	if x[key] = tree; tree.IsEmpty() {
		delete(x, key)
	}
}

// memberList is the members of one series, which are sorted only when they are read.
type memberList struct {
	members     []storage.Member
	sortedCount int
}

func compareMembers(a, b storage.Member) int {
	return cmp.Or(cmp.Compare(a.Time, b.Time), bytes.Compare(a.ID[:], b.ID[:]))
}

// sortMembers merges the members that were appended into the sorted ones, from the end.
func (l *memberList) sortMembers() {
	added := slices.Clone(l.members[l.sortedCount:])
	slices.SortFunc(added, compareMembers)
	end := l.sortedCount
	for i, member := range slices.Backward(added) {
		index, _ := slices.BinarySearchFunc(l.members[:end], member, compareMembers)
		copy(l.members[index+i+1:], l.members[index:end])
		l.members[index+i], end = member, index
	}
	l.sortedCount = len(l.members)
}

// findRange returns the indexes [from, to) of the first limit members in r.
func (l *memberList) findRange(r storage.MemberRange, limit int) (from, to int) {
	l.sortMembers()
	from, _ = slices.BinarySearchFunc(l.members, storage.Member{Time: r.MinTime, ID: r.MinID}, compareMembers)
	to, _ = slices.BinarySearchFunc(l.members, storage.Member{Time: r.MaxTime + 1}, compareMembers)
	return from, min(max(from, to), from+limit)
}

// Transact is called by window stages.
func (s *Store) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (deletedMemberCount int, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, err := plan(s.readSnapshot(stage, request))
	if err != nil {
		return 0, err
	}
	for _, member := range slices.Concat(request.Members, changes.InsertMembers) {
		s.insertMember(member)
	}
	if changes.State != nil {
		s.states[stage] = changes.State
	}
	for _, record := range changes.Delete {
		s.deleteRecord(stage, record.RecordID)
	}
	for _, record := range slices.Concat(changes.Insert, changes.Update) {
		s.putRecord(stage, record)
	}
	for _, r := range changes.DeleteMembers {
		deletedMemberCount += s.deleteMembers(r, changes.MaxDeletedMembers-deletedMemberCount)
	}
	return deletedMemberCount, nil
}

func (s *Store) readSnapshot(stage string, request storage.Request) storage.Snapshot {
	snapshot := storage.Snapshot{Now: time.Now().UnixNano(), State: s.states[stage]}
	for _, member := range request.Members {
		if !s.isDuplicate(member) {
			snapshot.Inserted = append(snapshot.Inserted, member.ID)
		}
	}
	for _, r := range request.Ranges {
		tree := s.bySeries[r.Series]
		node := tree.FindBefore(treap.Key{Time: r.MaxStart, Serial: uint64(r.MaxSerial) + 1})
		for count := 0; count < r.Limit && node != nil && node.Key.Time >= r.MinStart; count++ {
			snapshot.Records = append(snapshot.Records, *node.Value)
			node = tree.FindBefore(node.Key)
		}
	}
	for _, scan := range request.Scans {
		if scan.IsRelative {
			scan.MaxDue += snapshot.Now
		}
		tree := s.byQueue[queueID{stage, scan.Queue}]
		node := tree.FindAfter(treap.Key{Time: math.MinInt64})
		for count := 0; count < scan.Limit && node != nil && node.Key.Time <= scan.MaxDue; count++ {
			snapshot.Scanned = append(snapshot.Scanned, *node.Value)
			node = tree.FindAfter(node.Key)
		}
	}
	return snapshot
}

func (s *Store) putRecord(stage string, record storage.Record) {
	s.deleteRecord(stage, record.RecordID)
	r := &indexedRecord{record: record}
	r.seriesNode = indexNode{Key: treap.Key{Time: record.Start, Serial: uint64(record.Serial)}, Value: &r.record}
	r.queueNode = indexNode{Key: treap.Key{Time: record.Due, Serial: uint64(record.Serial)}, Value: &r.record}
	s.records[record.RecordID] = r
	s.bySeries.insert(record.Series, &r.seriesNode)
	s.byQueue.insert(queueID{stage, record.Queue}, &r.queueNode)
}

func (s *Store) deleteRecord(stage string, id storage.RecordID) {
	if r := s.records[id]; r != nil {
		delete(s.records, id)
		s.bySeries.remove(id.Series, &r.seriesNode)
		s.byQueue.remove(queueID{stage, r.record.Queue}, &r.queueNode)
	}
}

func (s *Store) isDuplicate(member storage.Member) bool {
	_, hasID := s.memberTimes[member.ID]
	formerTime, hasFormerID := s.memberTimes[member.FormerID]
	return hasID || hasFormerID && member.FormerID != storage.Digest{} && formerTime == member.Time
}

func (s *Store) insertMember(member storage.Member) {
	if s.isDuplicate(member) {
		return
	}
	list := s.members[member.Series]
	if list == nil {
		list = &memberList{}
		s.members[member.Series] = list
	}
	s.memberTimes[member.ID], member.FormerID = member.Time, storage.Digest{}
	list.members = append(list.members, member)
}

func (s *Store) deleteMembers(r storage.MemberRange, limit int) (deletedCount int) {
	list := s.members[r.Series]
	if list == nil {
		return 0
	}
	from, to := list.findRange(r, len(list.members))
	kept := slices.DeleteFunc(list.members[from:to], func(member storage.Member) bool {
		if deletedCount == limit || r.EndID != (storage.Digest{}) && bytes.Compare(member.ID[:], r.EndID[:]) >= 0 {
			return false
		}
		delete(s.memberTimes, member.ID)
		deletedCount++
		return true
	})
	list.members = slices.Delete(list.members, from+len(kept), to)
	if list.sortedCount = len(list.members); len(list.members) == 0 {
		delete(s.members, r.Series)
	}
	return deletedCount
}

// ReadMembers is called by window stages.
func (s *Store) ReadMembers(ctx context.Context, ranges []storage.MemberRange, limit int, visit func(int, storage.Member)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// visit runs user code, which may block, so it is called without the lock.
	for rangeIndex, r := range ranges {
		members := s.copyMembers(r, limit)
		limit -= len(members)
		for _, member := range members {
			visit(rangeIndex, member)
		}
	}
	return nil
}

func (s *Store) copyMembers(r storage.MemberRange, limit int) []storage.Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := s.members[r.Series]
	if list == nil {
		return nil
	}
	from, to := list.findRange(r, limit)
	return slices.Clone(list.members[from:to])
}
