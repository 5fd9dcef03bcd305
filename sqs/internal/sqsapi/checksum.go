package sqsapi

import (
	"crypto/md5"
	"encoding/hex"
)

// checksum is the MD5 digest that a response states for a body.
type checksum struct {
	present bool
	digest  [md5.Size]byte // zero if the text is malformed
}

func parseChecksum(text []byte) checksum {
	c := checksum{present: true}
	if len(text) != hex.EncodedLen(md5.Size) {
		return c
	}
	if _, err := hex.Decode(c.digest[:], text); err != nil {
		clear(c.digest[:])
	}
	return c
}

// isChecksumValid replaces the SDK's validation, which fails a whole batch of stored messages for one mismatch. Like
// the SDK, it accepts a missing checksum.
func (q *Queue) isChecksumValid(body string, expected checksum) bool {
	if !q.validateChecksums || !expected.present {
		return true
	}
	// Converting the whole body to []byte would allocate a copy.
	var chunk [2048]byte
	hash := md5.New()
	for body != "" {
		n := copy(chunk[:], body)
		hash.Write(chunk[:n])
		body = body[n:]
	}
	return [md5.Size]byte(hash.Sum(chunk[:0])) == expected.digest
}
