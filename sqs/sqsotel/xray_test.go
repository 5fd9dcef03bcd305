package sqsotel

import (
	"testing"

	"github.com/matryer/is"
)

const header = "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1"

var malformedHeaders = []string{
	"", ";=;", "Root=1-5759e988-bd862e3fe1be46a994272793", "Parent=53995c3f42cd8ad8",
	"Root=2-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8",
	"Root=1-5759e988-bd862e3fe1be46a99427279z;Parent=53995c3f42cd8ad8",
	"Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8adz",
}

func TestXRayHeaderIsReadInAnyOrderAmongUnknownFields(t *testing.T) {
	is := is.New(t)
	span := parseXRay("Sampled=1; Lineage=a87bd80c:1;Parent=53995c3f42cd8ad8;Root=1-5759e988-bd862e3fe1be46a994272793")
	is.Equal(span.TraceID().String(), "5759e988bd862e3fe1be46a994272793")
	is.Equal(formatXRay(span), header)
	for _, malformed := range malformedHeaders {
		is.True(!parseXRay(malformed).IsValid())
	}
}

func FuzzParseXRay(f *testing.F) {
	for _, h := range append(malformedHeaders, header) {
		f.Add(h)
	}
	f.Fuzz(func(t *testing.T, h string) {
		if span := parseXRay(h); span.IsValid() {
			is.New(t).True(parseXRay(formatXRay(span)).Equal(span))
		}
	})
}
