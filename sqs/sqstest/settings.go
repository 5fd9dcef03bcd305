package sqstest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// serverSettings describes the simulated network and service. A call uses the settings that were in effect when it began.
type serverSettings struct {
	baseURL          string
	latency          time.Duration
	uplink, downlink *link
	faultHook        func(Call) Fault
	historyDisabled  bool

	minResponseSize, maxResponseSize int
	responseSizeSeed                 uint64

	clockOffset        time.Duration
	checkSignatureTime bool
}

func (s *Server) updateSettings(update func(*serverSettings)) {
	s.lock()
	defer s.unlock()
	settings := *s.settings.Load()
	update(&settings)
	s.settings.Store(&settings)
}

// SetBaseURL sets the scheme and host of queue URLs, such as "http://127.0.0.1:9324". Some SDKs send a request to
// the host of its queue URL, so they need the address on which the server listens.
func (s *Server) SetBaseURL(baseURL string) {
	s.updateSettings(func(c *serverSettings) { c.baseURL = strings.TrimSuffix(baseURL, "/") })
}

// SetLatency makes every later call take roundTrip longer, half before the server acts and half after. A call that
// is canceled in the first half has already been sent, so it still takes effect.
func (s *Server) SetLatency(roundTrip time.Duration) {
	s.updateSettings(func(c *serverSettings) { c.latency = roundTrip })
}

// SetHistory sets whether messages sent from now on are recorded for [Queue.History]. They are by default. With
// history disabled, a deleted message uses no memory, except for its deduplication id during five minutes.
func (s *Server) SetHistory(enabled bool) {
	s.updateSettings(func(c *serverSettings) { c.historyDisabled = !enabled })
}

// SetResponseSize makes receives return short responses on any backlog, as SQS may. Each later receive returns at
// most a number of messages drawn uniformly from minMessages to maxMessages. The number depends only on seed and on
// [Call.Nth]. The default is 10 to 10. SetResponseSize panics unless 1 <= minMessages <= maxMessages <= 10.
func (s *Server) SetResponseSize(minMessages, maxMessages int, seed uint64) {
	if minMessages < 1 || minMessages > maxMessages || maxMessages > maxBatchSize {
		panic(fmt.Sprintf("sqstest: SetResponseSize(minMessages=%d, maxMessages=%d) requires 1 <= minMessages <= maxMessages <= %d",
			minMessages, maxMessages, maxBatchSize))
	}
	s.updateSettings(func(c *serverSettings) {
		c.minResponseSize, c.maxResponseSize, c.responseSizeSeed = minMessages, maxMessages, seed
	})
}

// drawResponseSize returns the maximum number of messages in the response to the receive with the given number.
func (c *serverSettings) drawResponseSize(receiveNumber int) int {
	if c.minResponseSize == c.maxResponseSize {
		return c.maxResponseSize
	}
	random := rand.New(rand.NewPCG(c.responseSizeSeed, uint64(receiveNumber)))
	return c.minResponseSize + random.IntN(c.maxResponseSize-c.minResponseSize+1)
}

// SetClockOffset sets the server's clock ahead of the local clock by offset, or behind it if offset is negative.
// The Date header and the timestamps of received messages use that clock. From then on, a request that was signed more
// than 15 minutes from the server's time is rejected with SignatureDoesNotMatch.
func (s *Server) SetClockOffset(offset time.Duration) {
	s.updateSettings(func(c *serverSettings) { c.clockOffset, c.checkSignatureTime = offset, true })
}

// validateSignatureTime checks the value of a request's X-Amz-Date header against the server's clock.
func (c *serverSettings) validateSignatureTime(amzDate string) *apiError {
	const layout, maxSkew = "20060102T150405Z", 15 * time.Minute
	if !c.checkSignatureTime || amzDate == "" {
		return nil
	}
	signedAt, err := time.Parse(layout, amzDate)
	now := time.Now().Add(c.clockOffset).UTC()
	switch earliest, latest := now.Add(-maxSkew), now.Add(maxSkew); {
	case err != nil:
		return newError("IncompleteSignature", "Date must be in ISO-8601 'basic format'. Got %.40q.", amzDate)
	case signedAt.Before(earliest):
		return newError("SignatureDoesNotMatch", "Signature expired: %s is now earlier than %s (%s - 15 min.)",
			amzDate, earliest.Format(layout), now.Format(layout))
	case signedAt.After(latest):
		return newError("SignatureDoesNotMatch", "Signature not yet current: %s is still later than %s (%s + 15 min.)",
			amzDate, latest.Format(layout), now.Format(layout))
	}
	return nil
}
