package jsonbody

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

type benchmarkOrder struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	CreatedAt time.Time `json:"created_at"`
	Customer  struct {
		ID      int64  `json:"id"`
		Name    string `json:"name"`
		Email   string `json:"email"`
		Address struct {
			Street  string `json:"street"`
			City    string `json:"city"`
			Country string `json:"country"`
		} `json:"address"`
	} `json:"customer"`
	Lines []struct {
		SKU      string   `json:"sku"`
		Title    string   `json:"title"`
		Quantity int      `json:"quantity"`
		Price    float64  `json:"price"`
		Tags     []string `json:"tags"`
	} `json:"lines"`
}

// buildBenchmarkBody returns about 1 KB of nested records.
func buildBenchmarkBody() string {
	var lines []string
	for i := range 7 {
		lines = append(lines, fmt.Sprintf(`{"sku":"SKU-%06d","title":"Stainless steel part %d","quantity":%d,"price":%d.95,"tags":["metal","small"]}`, i*7919, i, i+1, 10+i))
	}
	return `{"id":"3f2b8c1e-7a54-4d0b-9c3e-5f6a7b8c9d0e","type":"order.placed","created_at":"2026-03-04T05:06:07.306Z",` +
		`"customer":{"id":48151623,"name":"Ada Example","email":"ada@example.com",` +
		`"address":{"street":"12 Long Road","city":"Springfield","country":"US"}},"lines":[` + strings.Join(lines, ",") + `]}`
}

func runDecodeBenchmark[T any](b *testing.B, name, body string, decode func(string) (T, error)) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		b.SetBytes(int64(len(body)))
		for b.Loop() {
			if _, err := decode(body); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func newV2Decoder[T any](options ...json.Options) func(string) (T, error) {
	return func(body string) (value T, err error) {
		err = json.Unmarshal([]byte(body), &value, options...)
		return value, err
	}
}

func decodeWithStandardLibrary[T any](body string) (value T, err error) {
	err = jsonv1.Unmarshal([]byte(body), &value)
	return value, err
}

func benchmarkDecoders[T any](b *testing.B) {
	body := buildBenchmarkBody()
	runDecodeBenchmark(b, "Decode", body, Decode[T])
	runDecodeBenchmark(b, "v2", body, newV2Decoder[T]())
	runDecodeBenchmark(b, "encoding_json", body, decodeWithStandardLibrary[T])
}

func BenchmarkRecord(b *testing.B) { benchmarkDecoders[benchmarkOrder](b) }

func BenchmarkMap(b *testing.B) { benchmarkDecoders[map[string]any](b) }

func BenchmarkUnknownMembers(b *testing.B) {
	benchmarkDecoders[struct {
		ID string `json:"id"`
	}](b)
}

func BenchmarkConversion(b *testing.B) {
	runDecodeBenchmark(b, "time", strings.Replace(buildBenchmarkBody(), "306Z", "306+0000", 1), Decode[benchmarkOrder])
}

// BenchmarkOptions measures the options that Decode avoids for canonical JSON.
func BenchmarkOptions(b *testing.B) {
	body, d := buildBenchmarkBody(), getDecoder(reflect.TypeFor[benchmarkOrder]())
	unusedUnmarshaler := json.UnmarshalFromFunc(func(*jsontext.Decoder, *complex64) error { return nil })
	runDecodeBenchmark(b, "direct", body, newV2Decoder[benchmarkOrder](d.directOptions))
	runDecodeBenchmark(b, "v1_defaults", body, newV2Decoder[benchmarkOrder](jsonv1.DefaultOptionsV1()))
	runDecodeBenchmark(b, "unused_unmarshaler", body, newV2Decoder[benchmarkOrder](d.directOptions, json.WithUnmarshalers(unusedUnmarshaler)))
	runDecodeBenchmark(b, "converting_unmarshaler", body, newV2Decoder[benchmarkOrder](d.convertingOptions))
}
