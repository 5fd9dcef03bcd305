// Package weakmap associates a value with an object for as long as that object is reachable.
package weakmap

import (
	"runtime"
	"sync"
	"weak"
)

// Map deletes an entry when its key is garbage collected, so a value must not reference its key. The zero value is ready
// to use, and it is safe for concurrent use.
type Map[K, V any] struct {
	entries sync.Map // from weak.Pointer[K] to V
}

// GetOrCreate returns the value of key. Concurrent first calls may each call create, but all return the same value.
func (m *Map[K, V]) GetOrCreate(key *K, create func() V) V {
	weakKey := weak.Make(key)
	value, found := m.entries.Load(weakKey)
	if !found {
		if value, found = m.entries.LoadOrStore(weakKey, create()); !found {
			runtime.AddCleanup(key, m.entries.Delete, any(weakKey))
		}
	}
	return value.(V)
}
