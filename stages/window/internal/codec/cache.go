package codec

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"runtime"
	"sync"
	"unsafe"
)

// NewForCache is [NewDefault] for data that only the same executable decodes. It also accepts any type without pointers, such
// as a struct of unexported numbers, and copies its memory.
func NewForCache[T any]() (Codec[T], error) {
	if hasPointers(reflect.TypeFor[T]()) {
		return NewDefault[T](false)
	}
	getMemory := func(value *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)) } //nolint:gosec // T has no pointers
	return Codec[T]{
		Encode: func(value T) ([]byte, error) { return bytes.Clone(getMemory(&value)), nil },
		Decode: func(data []byte) (value T, err error) {
			if copy(getMemory(&value), data); len(data) != int(unsafe.Sizeof(value)) {
				err = errors.New("the data has the size of another type")
			}
			return value, err
		},
		isLossless: true,
	}, nil
}

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return hasPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	}
	return t.Kind() > reflect.Complex128 // the kinds up to this one are booleans and numbers
}

// hashExecutable returns random bytes if the executable cannot be read, which limits a cache to this process.
var hashExecutable = sync.OnceValue(func() []byte {
	hash := sha256.New()
	path, _ := os.Executable()
	file, err := os.Open(path) //nolint:gosec // the path is the program's own
	if err == nil {
		_, err = io.Copy(hash, file)
		_ = file.Close()
	}
	if err != nil {
		return []byte(rand.Text())
	}
	return hash.Sum(nil)
})

// ComputeCodeVersion returns a number that differs for other functions, or for another build of the program. Its first call
// reads the whole executable.
func ComputeCodeVersion(functions ...any) uint64 {
	text := bytes.Clone(hashExecutable())
	for _, function := range functions {
		text = fmt.Appendf(text, "\x00%T %s", function, runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name())
	}
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:])
}
