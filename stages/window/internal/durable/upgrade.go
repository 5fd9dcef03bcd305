package durable

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

// Version 2 reads every row of version 1 as it is: digests are computed alike, and a record only gains flags. So a stage is
// upgraded by one write of its state, after which every transaction of a replica of version 1 fails. The tables do not change,
// because stages of other services may share them.

// sampleSize is the number of records of each queue, and of members of each record, that an upgrade decodes.
const sampleSize = 16

// Types describes the types that a replica stores.
type Types struct {
	Key Type
	// Values has the type of each side.
	Values [2]Type
}

// Type describes one stored type. The zero value is never incompatible.
type Type struct {
	// Fields are the paths of the JSON names. It is nil if the encoding is not the default one.
	Fields []string
	// CheckEncoding, if not nil, returns an error if a stored encoding has a field that the type lacks.
	CheckEncoding func([]byte) error
}

// storedFields is the data of the record in queueTypes.
type storedFields struct {
	Key    []string    `json:"key,omitzero"`
	Values [2][]string `json:"values"`
}

func (tx *transaction) upgradeState() {
	tx.isUpgrade, tx.state.Version, tx.state.FormerIDsUntil = true, formatVersion, tx.snapshot.Now+int64(tx.Retention)
}

// Open checks the stored types against the replica's, and upgrades the state of version 1. The other methods call it. It is
// a transaction of its own, so that a later write sees every member that a replica of version 1 will ever commit.
func (s *Stage) Open(ctx context.Context) error {
	if s.isOpen.Load() {
		return nil
	}
	id := storage.RecordID{Series: s.computeDigest(0, []byte("types"), nil, nil), Serial: 1}
	request := storage.Request{Ranges: []storage.RecordRange{buildIDRange(id)}}
	for _, queue := range []storage.Queue{queueOpen, queueDue, queueDone} {
		request.Scans = append(request.Scans, storage.Scan{Queue: queue, MaxDue: math.MaxInt64, Limit: sampleSize})
	}
	for isSampled := false; ; isSampled = true {
		var sample []*record
		_, err := s.runTransaction(ctx, request, func(tx *transaction) error {
			if sample = tx.scanned; tx.isUpgrade && !isSampled {
				return errRollback
			}
			return tx.updateFields(id)
		})
		if !errors.Is(err, errRollback) {
			if err == nil {
				s.isOpen.Store(true)
			}
			return err
		}
		if err := s.checkSample(ctx, sample); err != nil {
			return err
		}
	}
}

// updateFields stores the replica's field names. It fails if windows exist, and they may have a field that the replica lacks.
func (tx *transaction) updateFields(id storage.RecordID) error {
	var stored storedFields
	r := tx.byID[id]
	if r == nil {
		r = &record{id: id}
	} else if err := json.Unmarshal(r.key, &stored); err != nil {
		return tx.wrapIncompatibility(err)
	}
	current := storedFields{tx.Types.Key.Fields, [2][]string{tx.Types.Values[0].Fields, tx.Types.Values[1].Fields}}
	if len(tx.scanned) > 0 {
		if err := stored.checkSuccessor(current); err != nil {
			return tx.wrapIncompatibility(err)
		}
	}
	data, err := json.Marshal(current, json.FormatNilSliceAsNull(true))
	if !slices.Equal(data, r.key) {
		r.key = data
		tx.moveRecord(r, queueTypes, 0)
	}
	return err
}

const fieldAdvice = "restore the field (a json tag keeps its stored name), pass a window.Codec that reads both forms, or give the stage another stream.Name"

func (f storedFields) checkSuccessor(next storedFields) error {
	if f.Key != nil && next.Key != nil && !slices.Equal(f.Key, next.Key) {
		return fmt.Errorf("its keys have the fields %q, but the key type has %q, so equal keys would not match: "+
			"restore the key type, or give the stage another stream.Name", f.Key, next.Key)
	}
	for side, fields := range next.Values {
		missing := map[string]bool{}
		for _, name := range f.Values[side] {
			missing[name] = true
		}
		for _, name := range fields {
			delete(missing, name)
		}
		if fields != nil && len(missing) > 0 {
			return fmt.Errorf("its inputs have the fields %q, which the input type lacks: %s", slices.Sorted(maps.Keys(missing)), fieldAdvice)
		}
	}
	return nil
}

// checkSample decodes some keys and members of version 1, which has not stored its field names.
func (s *Stage) checkSample(ctx context.Context, sample []*record) error {
	var mismatch error
	check := func(t Type, data []byte) {
		if mismatch == nil && t.CheckEncoding != nil {
			mismatch = t.CheckEncoding(data)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, r := range sample {
		claim := newClaim(r)
		check(s.Types.Key, claim.Key)
		for side, hasValue := range claim.HasValue {
			if hasValue {
				check(s.Types.Values[side], claim.Values[side])
			}
		}
		if claim.hasMembers() {
			ranges := []storage.MemberRange{claim.getMemberSpan().buildMemberRange()}
			if err := s.Store.ReadMembers(ctx, ranges, sampleSize, func(_ int, m storage.Member) { check(s.Types.Values[0], m.Value) }); err != nil {
				return err
			}
		}
	}
	if mismatch != nil {
		return s.wrapIncompatibility(fmt.Errorf("%w: %s", mismatch, fieldAdvice))
	}
	return nil
}
