package sqstest

import (
	"strings"
	"unicode/utf8"
)

const (
	maxIdentifierLength = 80
	maxTokenLength      = 128

	allowedCharactersText = "the set of allowed characters is #x9 | #xA | #xD | [#x20-#xD7FF] | [#xE000-#xFFFD] | [#x10000-#x10FFFF]."
)

// findForbiddenCharacter returns the first character of text that SQS forbids, or the first byte that is not UTF-8.
func findForbiddenCharacter(text []byte) (character rune, found bool) {
	for i := 0; i < len(text); i++ {
		firstByte := text[i]
		if ' ' <= firstByte && firstByte < utf8.RuneSelf || firstByte == '\t' || firstByte == '\n' || firstByte == '\r' {
			continue
		}
		character, size := utf8.DecodeRune(text[i:])
		switch {
		case size == 1:
			return rune(firstByte), true
		case character == 0xfffe, character == 0xffff:
			return character, true
		}
		i += size - 1
	}
	return 0, false
}

// isToken reports whether text is a valid group, deduplication or attempt id.
func isToken(text string) bool {
	return text != "" && len(text) <= maxTokenLength && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

func newTokenError(parameter, value string) *apiError {
	return newValueError(parameter, value, parameter+" can only include alphanumeric and punctuation characters. 1 to 128 in length")
}

// isIdentifier reports whether text is a valid queue name, batch entry id or permission label.
func isIdentifier(text string) bool {
	return text != "" && len(text) <= maxIdentifierLength && !strings.ContainsFunc(text, func(r rune) bool { return !isIdentifierRune(r) })
}

func isIdentifierRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_'
}
