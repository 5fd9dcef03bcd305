package sqstest

import "time"

// A ttlMap holds each entry for dedupWindow after its insertion. The zero value is an empty map.
type ttlMap[K comparable, V any] struct {
	values     map[K]V
	insertions []insertion[K] // oldest first
}

type insertion[K comparable] struct {
	key        K
	insertedAt time.Time
}

// get removes the entries that have expired by now, and then looks up key.
func (m *ttlMap[K, V]) get(key K, now time.Time) (value V, found bool) {
	for len(m.insertions) > 0 && now.Sub(m.insertions[0].insertedAt) >= dedupWindow {
		delete(m.values, m.insertions[0].key)
		m.insertions = m.insertions[1:]
	}
	value, found = m.values[key]
	return value, found
}

// insert adds an entry for a key that get has not found.
func (m *ttlMap[K, V]) insert(key K, value V, now time.Time) {
	if m.values == nil {
		m.values = map[K]V{}
	}
	m.values[key] = value
	m.insertions = append(m.insertions, insertion[K]{key, now})
}
