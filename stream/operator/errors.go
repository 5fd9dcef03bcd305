package operator

import "github.com/sluice/sluice/internal/failure"

// MarkShared marks the error of several members in a [stream.Partial] as one that they got together. It then counts as no member's
// own, and their messages are isolated as after the failure of a whole batch. It removes a [stream.Discard] mark.
func MarkShared(err error) error { return failure.Mark(err, failure.Class{Shared: true}) }

// GetMemberErrors is [stream.PartialErrors] for code that passes the errors on. Each has the marks that err has around its
// [stream.Partial]. It returns nil if err is not a Partial, and an error if err names an index outside a batch of batchSize.
func GetMemberErrors(err error, batchSize int) (map[int]error, error) {
	partial := failure.FindPartial(err)
	if partial == nil {
		return nil, nil
	}
	if err := partial.CheckIndexes(batchSize); err != nil {
		return nil, err
	}
	errs := make(map[int]error, len(partial.Errors))
	for index, memberErr := range partial.Errors {
		errs[index] = failure.CopyOuterMarks(memberErr, err)
	}
	return errs, nil
}
