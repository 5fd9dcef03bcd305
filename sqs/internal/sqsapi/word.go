package sqsapi

// The JSON reader and writer process eight bytes at a time, as a little-endian word. A mask selects bytes of a word by
// their high bits.
const (
	wordSize = 8
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// findByte returns the mask of the bytes of word that equal c.
func findByte(word uint64, c byte) uint64 {
	// Adding 0x7F to the low seven bits of a byte sets its high bit unless they are all zero.
	difference := word ^ lowBits*uint64(c)
	return ^(difference&^highBits + lowBits*0x7F | difference) & highBits
}

// removeBytes returns word without the bytes that mask selects.
func removeBytes(word, mask uint64) uint64 {
	for ; mask != 0; mask = mask & (mask - 1) >> 8 {
		lowerBytes := mask&-mask>>7 - 1
		word = word&lowerBytes | word>>8&^lowerBytes
	}
	return word
}
