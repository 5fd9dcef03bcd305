package engine

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/ack"
)

// Stream is the reading end of an edge, which users pass from stage to stage.
type Stream[T any] struct{ edge *Edge[T] }

// GetEdge returns the edge behind stream.
func GetEdge[T any](stream Stream[T]) *Edge[T] { return stream.edge }

// GetWriter returns the stage that writes stream.
func GetWriter[T any](stream Stream[T]) *Stage {
	if stream.edge == nil {
		panic("sluice: a zero Stream was used: a stream must come from a source, a stage, or a key that was passed to Route")
	}
	return stream.edge.writer
}

// Properties are what the graph alone shows about the items of a stream. Package operator documents the fields.
type Properties struct {
	FromBroker           bool
	FromLocal            bool
	FromShortLived       bool
	CountsTowardPrefetch bool
	ProcessingStarted    bool
	BlocksSuccessors     bool
	KeyExclusive         bool
	CardinalityChanged   bool
	InOrder              bool
	ReorderedBy          string
}

func (p *Properties) merge(other Properties) {
	p.FromBroker = p.FromBroker || other.FromBroker
	p.FromLocal = p.FromLocal || other.FromLocal
	p.FromShortLived = p.FromShortLived || other.FromShortLived
	p.CountsTowardPrefetch = p.CountsTowardPrefetch || other.CountsTowardPrefetch
	p.ProcessingStarted = p.ProcessingStarted || other.ProcessingStarted
	p.BlocksSuccessors = p.BlocksSuccessors || other.BlocksSuccessors
	p.KeyExclusive = p.KeyExclusive || other.KeyExclusive
	p.CardinalityChanged = p.CardinalityChanged || other.CardinalityChanged
	p.InOrder = p.InOrder || other.InOrder
	if other.ReorderedBy != "" {
		p.ReorderedBy = other.ReorderedBy
	}
}

// link is an edge without its item type.
type link interface {
	ack.Input
	getEnds() (writer, reader *Stage)
	getLabel() string
	getCounts() (written, read uint64)
	isWriterBlocked() bool
	Close()
	abandon()
}

// NewStage adds a stage to pipeline. If readsName is false, the stage ignores a Name option.
func NewStage(pipeline *Pipeline, kind string, options []Option, readsName bool) *Stage {
	if pipeline == nil || pipeline.finished == nil {
		panic("sluice: " + kind + " requires a pipeline from stream.New")
	}
	stage := &Stage{Pipeline: pipeline, Kind: kind, Options: newOptionSet(options)}
	stage.Lifecycle.stage, stage.Workers.Max = stage, 1
	stage.inputs, stage.outputs, stage.onStart = stage.firstInput[:0], stage.firstOutput[:0], stage.firstOnStart[:0]
	stage.Activity.initialize(stage)
	if readsName {
		stage.Name = NameSetting.Get(&stage.Options, "")
	}

	pipeline.mu.Lock()
	defer pipeline.mu.Unlock()
	if pipeline.state != Built {
		panic("sluice: " + kind + " was added to a pipeline after Run: build the whole graph first")
	}
	if stage.IsNamed = stage.Name != ""; !stage.IsNamed {
		stage.Name = pipeline.generateName(stage)
	}
	stage.index = len(pipeline.stages)
	pipeline.stages = append(pipeline.stages, stage)
	return stage
}

func (p *Pipeline) generateName(stage *Stage) string {
	for _, previous := range slices.Backward(p.stages) {
		if previous.Kind == stage.Kind && !previous.IsNamed {
			stage.kindIndex = previous.kindIndex + 1
			return stage.Kind + "#" + strconv.Itoa(stage.kindIndex+1)
		}
	}
	return stage.Kind
}

// AddInput makes stage the reader of stream.
func AddInput[T any](stage *Stage, stream Stream[T]) *Edge[T] {
	writer, edge := GetWriter(stream), stream.edge
	switch {
	case writer.Pipeline != stage.Pipeline:
		err := stage.WrapError(fmt.Errorf("its input from %s belongs to another pipeline: build all inputs on one pipeline", writer))
		stage.Pipeline.addBuildError(err)
		writer.Pipeline.addBuildError(err)
	case edge.reader != nil:
		stage.AddBuildErrors(fmt.Errorf("the output of %s is already read by %s: split it with stages.Tee or stages.Route", writer, edge.reader))
	default:
		edge.reader, edge.carriesBatches = stage, edge.Properties.FromBroker && reflect.TypeFor[T]().Kind() == reflect.Slice
		stage.inputs = append(stage.inputs, edge)
		stage.Properties.merge(edge.Properties)
	}
	return edge
}

// AddOutput adds an output to stage, with the properties of its inputs. The operator amends them.
func AddOutput[T any](stage *Stage) *Edge[T] {
	edge := newEdge[T](stage)
	edge.Properties = stage.Properties
	edge.Properties.ProcessingStarted = stage.Properties.ProcessingStarted || stage.Hints.HasCallback
	if stage.Workers.Max > 1 && stage.Properties.InOrder {
		edge.Properties.ReorderedBy = stage.Name
	}
	if stage.outputs = append(stage.outputs, edge); len(stage.outputs) == 1 {
		stage.Activity.capacitySignal.tokens = make(chan struct{}, 1)
	}
	return edge
}

// IsSink reports whether stage has no output.
func IsSink(stage *Stage) bool { return len(stage.outputs) == 0 }

// SetPredecessor records that the items of predecessor reach source by other means than an edge. Pausing and
// cancellation then pass from source to predecessor.
func SetPredecessor(source, predecessor *Stage) {
	source.predecessor, predecessor.successor = predecessor, source
}

func (p *Pipeline) addBuildError(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.buildErrors = append(p.buildErrors, err)
}

// validate returns everything that is wrong with the graph. The caller holds p.mu.
func (p *Pipeline) validate() error {
	errs := p.buildErrors
	if len(p.stages) == 0 {
		errs = append(errs, errors.New("the pipeline has no stages: add a source and a sink"))
	}
	names := map[string]bool{}
	for _, stage := range p.stages {
		if names[stage.Name] {
			errs = append(errs, stage.WrapError(errors.New("another stage has the same name: give each stage its own")))
		}
		names[stage.Name] = true
		for _, err := range stage.Options.listErrors() {
			errs = append(errs, stage.WrapError(err))
		}
		for _, check := range stage.checks {
			if err := check(); err != nil {
				errs = append(errs, stage.WrapError(err))
			}
		}
		for _, output := range stage.outputs {
			if _, reader := output.getEnds(); reader == nil {
				errs = append(errs, stage.WrapError(fmt.Errorf("nothing reads its %s: end it in a sink, such as stages.AckSink", output.getLabel())))
			}
		}
	}
	return errors.Join(errs...)
}

// HasMessagesOf reports whether a source of the pipeline emits a broker's messages of the given type. The graph must be complete.
func HasMessagesOf(p *Pipeline, messageType reflect.Type) bool {
	return slices.ContainsFunc(p.stages, func(stage *Stage) bool { return stage.Source != nil && stage.Source.MessageType == messageType })
}

// ListUpstream returns the stages whose items can reach stage, in the order in which they were added.
func ListUpstream(stage *Stage) []*Stage { return listReachable(stage, listWriters) }

// ListDownstream returns the stages that the items of stage can reach, in the order in which they were added.
func ListDownstream(stage *Stage) []*Stage { return listReachable(stage, listReaders) }

// listControlled is ListUpstream that also follows predecessors.
func listControlled(stage *Stage) []*Stage {
	return listReachable(stage, func(s *Stage) []*Stage { return append(listWriters(s), s.predecessor) })
}

func listWriters(stage *Stage) (writers []*Stage) {
	for _, input := range stage.inputs {
		writer, _ := input.getEnds()
		writers = append(writers, writer)
	}
	return writers
}

func listReaders(stage *Stage) (readers []*Stage) {
	for _, output := range stage.outputs {
		_, reader := output.getEnds()
		readers = append(readers, reader)
	}
	return readers
}

func listReachable(start *Stage, listNeighbors func(*Stage) []*Stage) []*Stage {
	found, seen := []*Stage{start}, map[*Stage]bool{start: true, nil: true}
	for i := 0; i < len(found); i++ {
		for _, neighbor := range listNeighbors(found[i]) {
			if !seen[neighbor] {
				seen[neighbor] = true
				found = append(found, neighbor)
			}
		}
	}
	found = found[1:]
	slices.SortFunc(found, func(a, b *Stage) int { return a.index - b.index })
	return found
}
