package operator_test

import (
	"errors"
	"io"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

func TestMemberErrorsHaveTheMarksOfTheirBatch(t *testing.T) {
	is := is.New(t)
	batchErr := stream.Fatal(stream.Partial(map[int]error{1: io.EOF}))
	errs, err := operator.GetMemberErrors(batchErr, 2)
	is.NoErr(err)
	is.True(len(errs) == 1 && errors.Is(errs[1], io.EOF) && stream.IsFatal(errs[1]))

	errs, err = operator.GetMemberErrors(batchErr, 1)
	is.True(errs == nil && err != nil)
	errs, err = operator.GetMemberErrors(io.EOF, 1)
	is.True(errs == nil && err == nil)
}

func TestMarkSharedKeepsMarksOtherThanDiscard(t *testing.T) {
	is := is.New(t)
	is.True(!stream.IsDiscard(operator.MarkShared(stream.Discard(io.EOF))))
	is.True(stream.IsPermanent(operator.MarkShared(stream.Permanent(io.EOF))))
}
