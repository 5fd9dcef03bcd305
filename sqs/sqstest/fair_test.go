package sqstest_test

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestTenantWithThirtyMessagesInFlightIsDeliveredLast(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.putGrouped(strings.Repeat("a ", 35) + "b1 c1 b2")
		f.queue.Send("ungrouped")
		for range 3 {
			f.Equal(joinBodies(f.receiveMessages(10)), "a a a a a a a a a a")
		}
		f.Equal(joinBodies(f.receiveMessages(10)), "b1 c1 b2 ungrouped a a a a a") // none is dropped or withheld
	})
}

func TestTenantWithATenthOfTheMessagesInFlightIsNotNoisy(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.queue.Send(slices.Repeat([]string{"ungrouped"}, 360)...)
		f.putGrouped(strings.Repeat("a ", 45) + "b")
		for range 40 {
			f.receiveMessages(10)
		}
		f.Equal(joinBodies(f.receiveMessages(10)), "a b a a a a") // 40 of 400 is not over a tenth, and 41 of 401 is
	})
}

func TestSlowTenantIsDeliveredLastUntilItsProcessingTimeDecays(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{Visibility: time.Hour}, func(f *fixture) {
		f.putGrouped("a1 a2 a3")
		f.queue.Send("u1", "u2", "u3")
		slow := f.receiveMessages(1)
		time.Sleep(10 * time.Second)
		f.deleteBatch(slow...)
		f.Equal(joinBodies(f.receiveMessages(1)), "u1")
		time.Sleep(2 * time.Minute) // u1 is in flight meanwhile
		f.Equal(joinBodies(f.receiveMessages(10)), "a2 a3 u2 u3")
	})
}

func TestNoisyTenantsTakeTurnsByTheirMessagesInFlight(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.putGrouped("a1 a2 a3 b1 a4 a5 b2 b3 b4")
		f.receiveMessages(4)
		time.Sleep(time.Second)
		f.Equal(joinBodies(f.receiveMessages(10)), "b2 b3 a4 b4 a5")
	})
}
