package s3body

import (
	"path"
	"strings"
	"testing"

	"github.com/matryer/is"
)

var (
	validPointers = []string{
		`["software.amazon.payloadoffloading.PayloadS3Pointer",{"s3BucketName":"b","s3Key":"a/k"}]`,
		`["com.amazon.sqs.javamessaging.MessageS3Pointer",{"s3BucketName":"b","s3Key":"a/k"}]`,
		` [ "software.amazon.payloadoffloading.PayloadS3Pointer", {"s3Key": "a\/k", "x": 1, "s3BucketName": "b"} ]`,
		`{"s3BucketName":"b","s3Key":"a/k"}`,
	}
	invalidPointers = []string{
		"", "null", "[]", "{}", "secret", `{"s3BucketName":"b"}`, `{"s3BucketName":"b","s3Key":1}`,
		`["other.Class",{"s3BucketName":"b","s3Key":"k"}]`, `["` + pointerClass + `",null]`, `["` + pointerClass + `"]`,
		`{"s3BucketName":"b","s3Key":"../secret/k"}`, `{"s3BucketName":"b","s3Key":"` + strings.Repeat("k", 1025) + `"}`,
	}
)

func TestEveryPointerFormatIsParsed(t *testing.T) {
	is := is.New(t)
	for _, body := range validPointers {
		p, err := parsePointer(body)
		is.NoErr(err)
		is.Equal(p, pointer{"b", "a/k"})
		is.Equal(p.formatBody(), validPointers[0])
	}
}

func TestMalformedPointerIsRejectedWithoutBeingQuoted(t *testing.T) {
	is := is.New(t)
	for _, body := range invalidPointers {
		_, err := parsePointer(body)
		is.True(err != nil && !strings.Contains(err.Error(), "secret"))
	}
}

func FuzzParsePointer(f *testing.F) {
	for _, body := range append(validPointers, invalidPointers...) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		p, err := parsePointer(body)
		if err != nil {
			return
		}
		is := is.New(t)
		is.True(p.Bucket != "" && p.Key != "")
		is.True(strings.HasPrefix(path.Clean("/bucket/"+p.Key)+"/", "/bucket/"))
		reparsed, err := parsePointer(p.formatBody())
		is.NoErr(err)
		is.Equal(reparsed, p)
	})
}
