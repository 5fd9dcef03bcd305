package unportable_test

func getByteLimit() int { return 1 << 40 }
