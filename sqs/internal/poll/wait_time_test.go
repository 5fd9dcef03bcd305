package poll

import (
	"testing"
	"time"

	"github.com/matryer/is"
)

func TestATimeoutShortensTheWaitTimeForAnHour(t *testing.T) {
	is := is.New(t)
	for _, configured := range []time.Duration{0, 20 * time.Second} {
		c := waitTimeController{configured: configured}
		is.True(!c.recordFailure(epoch, 30*time.Second, true))       // the receive's own deadline
		is.True(!c.recordFailure(epoch, 100*time.Millisecond, true)) // no wait time would fit
		is.True(c.recordFailure(epoch, 15*time.Second, true))
		is.True(!c.recordFailure(epoch, 15*time.Second, true))
		is.Equal(c.getWaitTime(epoch), 13*time.Second)
		is.Equal(c.getWaitTime(epoch.Add(time.Hour)), configured)
	}
}

func TestAResetShortensTheWaitTimeOnlyIfItRepeats(t *testing.T) {
	is := is.New(t)
	c := waitTimeController{configured: 20 * time.Second}
	is.True(!c.recordFailure(epoch, 3*time.Second, false))
	is.True(!c.recordFailure(epoch, 10*time.Second, false))
	is.True(c.recordFailure(epoch, 10*time.Second+time.Millisecond, false))
	is.Equal(c.getWaitTime(epoch), 8*time.Second)
}
