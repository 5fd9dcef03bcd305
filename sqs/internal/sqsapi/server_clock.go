package sqsapi

import (
	"net/http"
	"sync/atomic"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// serverClock follows the server's time by the Date headers of its responses. It is safe for concurrent use.
type serverClock struct {
	offset   atomic.Int64 // the server's time minus the local time, in nanoseconds
	lastDate atomic.Pointer[parsedDate]
}

// parsedDate saves parsing the same header for all the responses of a second.
type parsedDate struct {
	text string
	time time.Time
}

func (c *serverClock) getOffset() time.Duration { return time.Duration(c.offset.Load()) }

// recordResponse ignores a response with an Age header, whose Date comes from a cache.
func (c *serverClock) recordResponse(header http.Header) {
	text := header.Get("Date")
	if text == "" || header.Get("Age") != "" {
		return
	}
	date := c.lastDate.Load()
	if date == nil || date.text != text {
		serverTime, err := smithyhttp.ParseTime(text)
		if err != nil {
			return
		}
		date = &parsedDate{text, serverTime}
		c.lastDate.Store(date)
	}
	c.offset.Store(int64(time.Until(date.time)))
}
