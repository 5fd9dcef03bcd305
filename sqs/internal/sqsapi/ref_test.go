package sqsapi

import (
	"strings"
	"testing"

	"github.com/matryer/is"
)

var validRefs = map[string]Ref{
	" orders\n":                            {Name: "orders"}, //nolint:gocritic // the whitespace is under test
	"orders.fifo":                          {Name: "orders.fifo"},
	"arn:aws-cn:sqs:cn-north-1:123:a.fifo": {Name: "a.fifo", Account: "123", Region: "cn-north-1"},
	"https://sqs.eu-west-1.amazonaws.com/123/a/": {
		Name: "a", Region: "eu-west-1", url: "https://sqs.eu-west-1.amazonaws.com/123/a",
	},
	"http://localhost:9324/queue/a": {Name: "a", url: "http://localhost:9324/queue/a"},
}

var invalidRefs = map[string]string{
	" ":                                   "no queue given",
	"my orders":                           "only letters",
	"orders.FIFO":                         "may end in .fifo",
	strings.Repeat("a", 81):               "at most 80",
	"arn:aws:sns:us-east-1:123:orders":    `service "sns"`,
	"arn:aws:sqs:us-east-1:orders":        "arn:aws:sqs:REGION:ACCOUNT:NAME",
	"sqs.us-east-1.amazonaws.com/123/a":   "has the form https://",
	"https://sqs.us-east-1.amazonaws.com": "has the form https://",
	"https://queue.amazonaws.com/123":     "has the form https://",
	"https://me:secret@host/123/a":        "has the form https://",
	"https://me:secret@host:x/123/a":      "has the form https://",

	"https://us-east-1.console.aws.amazon.com/sqs/v3/home#/queues/a": "console",
}

func TestParseRefAcceptsNamesURLsAndARNs(t *testing.T) {
	is := is.New(t)
	for text, expected := range validRefs {
		ref, err := ParseRef(text)
		is.NoErr(err)
		is.Equal(ref, expected)
		is.Equal(ref.IsFIFO(), strings.Contains(text, ".fifo"))
	}
}

func TestParseRefNamesTheViolatedRule(t *testing.T) {
	for text, expected := range invalidRefs {
		if _, err := ParseRef(text); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, expected %q", text, err, expected)
		}
	}
}

func TestParseHostRegionSupportsEveryHostFormat(t *testing.T) {
	is := is.New(t)
	for host, expected := range map[string]string{
		"queue.amazonaws.com":                         "us-east-1",
		"eu-west-1.queue.amazonaws.com":               "eu-west-1",
		"sqs-fips.us-gov-west-1.amazonaws.com":        "us-gov-west-1",
		"sqs.ap-southeast-2.api.aws":                  "ap-southeast-2",
		"vpce-1a-2b.sqs.us-east-2.vpce.amazonaws.com": "us-east-2",
		"sqs.us-east-1.localhost.localstack.cloud":    "us-east-1",
		"sqs.internal.example":                        "",
	} {
		is.Equal(parseHostRegion(host), expected)
	}
}

func FuzzParseRef(f *testing.F) {
	for text := range validRefs {
		f.Add(text)
	}
	for text := range invalidRefs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		is := is.New(t)
		ref, err := ParseRef(text)
		if err != nil {
			is.True(!strings.ContainsAny(err.Error(), "\r\n")) // an error is one line of a log
			return
		}
		byName, err := ParseRef(ref.Name)
		is.NoErr(err)
		is.Equal(byName, Ref{Name: ref.Name})
		if ref.url != "" {
			byURL, err := ParseRef(ref.url)
			is.NoErr(err)
			is.Equal(byURL, ref)
		}
	})
}
