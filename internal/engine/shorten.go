package engine

import (
	"fmt"
	"hash/crc32"
	"unicode/utf8"
)

// The limits of texts in a snapshot, in characters.
const (
	maxErrorLength = 1000
	maxNameLength  = 100
)

// ShortenError replaces the middle of a long text with a mark. The end of an error usually holds its cause.
func ShortenError(text string) string {
	start, end, omittedCount := splitLongText(text, maxErrorLength)
	if omittedCount == 0 {
		return text
	}
	return fmt.Sprintf("%s … (%d characters omitted) … %s", start, omittedCount, end)
}

// ShortenName replaces the middle of a long name with a checksum, so that different names stay different.
func ShortenName(name string) string {
	start, end, omittedCount := splitLongText(name, maxNameLength)
	if omittedCount == 0 {
		return name
	}
	return fmt.Sprintf("%s…%08x…%s", start, crc32.ChecksumIEEE([]byte(name)), end)
}

// splitLongText returns the ends of a text of more than maxLength characters. They leave a tenth of maxLength for a mark.
func splitLongText(text string, maxLength int) (start, end string, omittedCount int) {
	if utf8.RuneCountInString(text) <= maxLength {
		return text, "", 0
	}
	runes, keptCount := []rune(text), maxLength*45/100
	return string(runes[:keptCount]), string(runes[len(runes)-keptCount:]), len(runes) - 2*keptCount
}
