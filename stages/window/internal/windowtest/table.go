package windowtest

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Table is a sink that writes only a higher revision and keeps retractions. The zero value is empty, and it is safe
// for concurrent use.
type Table struct {
	mu              sync.Mutex
	versions        map[rowID]Version
	retractionCount int
}

type rowID struct {
	id   string
	part int64
}

// Version is one revision of a row.
type Version struct {
	ID           string
	Part         int64
	Revision     int64
	IsRetraction bool
	Value        string
}

// Upsert writes version, unless the table has its row at the same or a higher revision.
func (t *Table) Upsert(version Version) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.versions == nil {
		t.versions = map[rowID]Version{}
	}
	if version.IsRetraction {
		t.retractionCount++
	}
	if id := (rowID{version.ID, version.Part}); version.Revision > t.versions[id].Revision {
		t.versions[id] = version
	}
}

// GetRows returns the rows that are not retracted. The ID of a partial one matches none of the reference.
func (t *Table) GetRows() Rows {
	rows := Rows{}
	for _, version := range t.listVersions() {
		if version.Part != 0 {
			version.ID += fmt.Sprint(" part ", version.Part)
		}
		rows[version.ID] = version.Value
	}
	return rows
}

// SumParts is GetRows that combines the values of each window's parts with add.
func (t *Table) SumParts(add func(a, b string) string) Rows {
	rows := Rows{}
	for _, version := range t.listVersions() {
		if sum, ok := rows[version.ID]; ok {
			version.Value = add(sum, version.Value)
		}
		rows[version.ID] = version.Value
	}
	return rows
}

func (t *Table) listVersions() []Version {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(t.versions)), func(version Version) bool { return version.IsRetraction })
}

// GetRetractionCount returns the number of retractions that Upsert was given.
func (t *Table) GetRetractionCount() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.retractionCount
}
