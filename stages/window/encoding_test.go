package window_test

import (
	"context"
	"encoding/json/v2"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

// cents is read from an amount such as 12.34, and written as 1234.
type cents int64

func (c *cents) UnmarshalJSON(data []byte) error {
	amount, err := strconv.ParseFloat(string(data), 64)
	*c = cents(math.Round(amount * 100))
	return err
}

// lowerCase changes only some values when it is read.
type lowerCase string

func (l *lowerCase) UnmarshalJSON(data []byte) error {
	return json.Unmarshal([]byte(strings.ToLower(string(data))), (*string)(l))
}

var lastID int

// collectValues puts all values in one window, each with a new ID.
func collectValues[T any, K comparable](store window.Store, key K, opts ...stream.Option) func(stream.Stream[T]) stream.Stream[window.Result[K, []T]] {
	getID := func(T) string {
		lastID++
		return strconv.Itoa(lastID)
	}
	return func(in stream.Stream[T]) stream.Stream[window.Result[K, []T]] {
		return window.Collect(in, window.Tumbling(time.Minute), func(T) K { return key }, func(T) time.Time { return pastTime },
			append(opts, window.InStore(store), stream.Name("w"), window.IdentifyBy(getID))...)
	}
}

func TestRunRejectsATypeWhoseUnmarshalerChangesItsValues(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		type payment struct{ Amount cents }
		_, err := runOnSlice(t, []payment{{1234}}, collectValues[payment](memstore.New(), "k"))
		is.True(containsError(err, "payment.Amount has a method to unmarshal it") && containsError(err, "window.Codec"))
	})
}

func TestAValueThatARoundTripChangesFailsAlone(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		type user struct{ Name lowerCase }
		result := streamtest.Run(t, []user{{"ada"}, {"Bob"}}, collectValues[user](memstore.New(), "k"))
		is.Equal(result.Values[0].Value, []user{{"ada"}})
		is.True(stream.IsPermanent(result.Outcomes[1].Err) && containsError(result.Outcomes[1].Err, "gives another value"))
	})
}

func TestADeployMayAddAFieldButNotRenameOne(t *testing.T) {
	type (
		item     struct{ Price int }
		original struct{ Items []item }
		renamed  struct{ Items []struct{ Cost int } }
		extended struct {
			Note  string
			Lines []item `json:"Items"`
		}
	)
	runInBubble(t, func(t *testing.T, is *is.I) {
		store := memstore.New()
		_, err := runOnSlice(t, []original{{[]item{{5}}}}, collectValues[original](store, "k"))
		is.NoErr(err)
		_, err = runOnSlice(t, []renamed{{}}, collectValues[renamed](store, "k"))
		is.True(containsError(err, `the fields ["Items.Price"], which the input type lacks`))
		_, err = runOnSlice(t, []original{{}}, collectValues[original](store, item{}))
		is.True(containsError(err, "equal keys would not match"))

		results, err := runOnSlice(t, []extended{{Lines: []item{{7}}}}, collectValues[extended](store, "k"))
		is.NoErr(err)
		is.Equal(len(results[0].Value), 2)
		is.Equal(results[0].Value[0].Lines[0].Price+results[0].Value[1].Lines[0].Price, 12)
	})
}

func TestAResultThatCannotBeBuiltIsDeadLettered(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		var deadLetters []listResult
		p := newPipeline(stream.Intercept(stages.DeadLetter(2, func(_ context.Context, r listResult, _ string, cause error) error {
			is.True(containsError(cause, "window.MaxMembers"))
			deadLetters = append(deadLetters, r)
			return nil
		})))
		events := stream.FromSlice(p, []event{newEvent("a", 0), newEvent("b", 1), newEvent("c", 60)})
		results := addRecorder(collectMinutes(buildStoreOptions(memstore.New(), window.MaxMembers(1))...)(events))
		is.NoErr(p.Run(t.Context()))
		is.Equal(describeResults(results.getValues()), "c")
		is.Equal(len(deadLetters), 1)
		is.True(deadLetters[0].Key == "k" && deadLetters[0].Start.Equal(pastTime) && deadLetters[0].Value == nil)
	})
}
