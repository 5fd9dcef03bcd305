package windowtest

import "sync"

// Table is a sink that writes only a higher revision and keeps retractions. The zero value is empty, and it is safe
// for concurrent use.
type Table struct {
	mu              sync.Mutex
	versions        map[string]Version
	retractionCount int
}

// Version is one revision of a row.
type Version struct {
	ID           string
	Revision     int64
	IsRetraction bool
	Value        string
}

// Upsert writes version, unless the table has its row at the same or a higher revision.
func (t *Table) Upsert(version Version) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.versions == nil {
		t.versions = map[string]Version{}
	}
	if version.IsRetraction {
		t.retractionCount++
	}
	if version.Revision > t.versions[version.ID].Revision {
		t.versions[version.ID] = version
	}
}

// GetRows returns the rows that are not retracted.
func (t *Table) GetRows() Rows {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows := Rows{}
	for id, version := range t.versions {
		if !version.IsRetraction {
			rows[id] = version.Value
		}
	}
	return rows
}

// GetRetractionCount returns the number of retractions that Upsert was given.
func (t *Table) GetRetractionCount() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.retractionCount
}
