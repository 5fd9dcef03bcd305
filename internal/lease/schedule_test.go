package lease

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"
)

func TestScheduleAgreesWithAMap(t *testing.T) {
	is := is.New(t)
	random := rand.New(rand.NewPCG(1, 2))
	leases := make([]Lease, 40)
	var s schedule
	expected := map[*Lease]time.Time{}
	for range 5000 {
		switch l := &leases[random.IntN(len(leases))]; random.IntN(5) {
		case 0, 1:
			expected[l] = time.Unix(random.Int64N(100), 0)
			s.setCheckTime(l, expected[l])
		case 2, 3:
			delete(expected, l)
			s.remove(l)
		default:
			if earliest := s.getEarliest(); len(expected) == 0 {
				is.True(earliest == nil)
			} else {
				is.Equal(expected[earliest], slices.MinFunc(slices.Collect(maps.Values(expected)), time.Time.Compare))
			}
		}
		listedCount := 0
		for l := range s.listLeases {
			is.Equal(l.checkAt, expected[l])
			listedCount++
		}
		is.Equal(listedCount, len(expected))
	}
}
