package main

import (
	"fmt"
	"log"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"
)

func TestEveryOrderIsSentInFewRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		var output strings.Builder
		is.NoErr(runExample(t.Context(), log.New(&output, "", 0), ""))
		var sentCount, requestCount int
		_, err := fmt.Sscanf(output.String(), "sent %d orders in %d requests", &sentCount, &requestCount)
		is.NoErr(err)
		is.Equal(sentCount, customerCount*ordersPerCustomer)
		is.True(requestCount < sentCount/7)
		is.True(strings.Contains(output.String(), "U+0007"))
	})
}
