package main

import (
	"encoding/json"
	"log"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestEachOrderIsShippedOnceAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		server := demo.NewEmulator()
		is.NoErr(runExample(t.Context(), log.New(t.Output(), "", 0), server))

		shipmentCounts := map[string]int{}
		for _, m := range server.Queue("shipments.fifo").Messages() {
			var s shipment
			is.NoErr(json.Unmarshal([]byte(m.Body), &s))
			is.Equal(s.Order, shipmentCounts[m.GroupID])
			shipmentCounts[m.GroupID]++
		}
		is.Equal(server.Queue("shipments.fifo").Stats().Sent, customerCount*ordersPerCustomer)
		is.Equal(server.Queue("orders.fifo").Stats().Deleted, customerCount*ordersPerCustomer)
	})
}
