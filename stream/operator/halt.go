package operator

// HaltWithError stops the whole pipeline hard, without a drain, and has Run return err.
func (s *Stage) HaltWithError(err error) {
	kernel := s.getKernel()
	kernel.Pipeline.Halt(kernel.WrapError(err))
}
