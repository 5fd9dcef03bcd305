package main

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"
)

// TestProgram runs in virtual time, because the sizes of batches depend on timing.
func TestProgram(t *testing.T) {
	output, err := os.Create(t.TempDir() + "/output")
	is.New(t).NoErr(err)
	defer output.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = output
	synctest.Test(t, func(*testing.T) { main() })

	text, err := os.ReadFile(output.Name())
	is.New(t).NoErr(err)
	is.New(t).Equal(string(text), strings.Repeat("saved 25 invoices\n", 4)+"deleted: 100\n")
}
