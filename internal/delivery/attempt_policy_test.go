package delivery

import "testing"

func TestChooseStep(t *testing.T) {
	for name, c := range map[string]struct {
		state    attemptState
		expected step
	}{
		"the broker redelivers":        {attemptState{attempt: 1, attemptLimit: 3, deadLetterAttempts: 3, canRetry: true}, stepReport},
		"last attempt":                 {attemptState{attempt: 3, attemptLimit: 3, deadLetterAttempts: 3, canRetry: true}, stepDeadLetter},
		"permanent":                    {attemptState{attempt: 1, attemptLimit: 3, deadLetterAttempts: 3, isPermanent: true}, stepDeadLetter},
		"own attempts left":            {attemptState{attempt: 3, attemptLimit: 3, deadLetterAttempts: 3, canRetry: true, hasOwnAttemptsLeft: true}, stepRetry},
		"own attempts left in a drain": {attemptState{attempt: 3, attemptLimit: 3, deadLetterAttempts: 3, hasOwnAttemptsLeft: true}, stepReport},
		"keeps the order":              {attemptState{attempt: 9, canRetry: true, retriesLocally: true}, stepRetry},
		"permanent, with a key":        {attemptState{attempt: 1, canRetry: true, retriesLocally: true, isPermanent: true}, stepReport},
		"permanent, in a log":          {attemptState{attempt: 1, canRetry: true, retriesLocally: true, neverRedelivers: true, isPermanent: true}, stepRetry},
	} {
		if actual := c.state.chooseStep(); actual != c.expected {
			t.Errorf("%s: the step is %d, expected %d", name, actual, c.expected)
		}
	}
}
