package poll

import (
	"testing"
	"time"

	"github.com/matryer/is"
)

func TestEmptinessRequiresADepthOfZeroOrRepeatedEmptyPolls(t *testing.T) {
	for o, expected := range map[emptyObservation]bool{
		{visibleCount: 0, emptyPollCount: 1}:                       true,
		{visibleCount: 5, emptyPollCount: 9}:                       false,
		{visibleCount: -1, emptyPollCount: 2}:                      false,
		{visibleCount: -1, emptyPollCount: 3}:                      true,
		{visibleCount: -1, emptyPollCount: 3, isGroupLocked: true}: false,
	} {
		if isEmpty, err := new(emptyDetector).evaluate(epoch, o); isEmpty != expected || err != nil {
			t.Errorf("%+v: got %t and %v, expected %t", o, isEmpty, err, expected)
		}
	}
}

func TestOnlyALackOfProgressIsAnError(t *testing.T) {
	is := is.New(t)
	var d emptyDetector
	observations := []emptyObservation{{visibleCount: 9}, {visibleCount: 8}, {visibleCount: 8, deletedCount: 1}, {visibleCount: 20, deletedCount: 1}}
	for i, o := range observations {
		_, err := d.evaluate(epoch.Add(time.Duration(i)*maxStalledTime), o)
		is.Equal(err != nil, i == 3)
	}
}
