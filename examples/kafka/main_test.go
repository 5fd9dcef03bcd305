package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestOrdersArePricedInOrderAndTheInvalidOneIsDeadLettered(t *testing.T) {
	is := is.New(t)
	output, err := demo.CaptureOutput(t.Context(), runExample)
	is.NoErr(err)
	lines := strings.Split(strings.TrimSpace(output), "\n")
	is.Equal(len(lines), orderCount+1)
	is.True(slices.Contains(lines, "orders-dead, customer-0: not JSON"))
	is.Equal(slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "invoices, customer-0") }), []string{
		"invoices, customer-0: order-0 costs 120 cents",
		"invoices, customer-0: order-3 costs 480 cents",
		"invoices, customer-0: order-6 costs 840 cents",
	})
}
