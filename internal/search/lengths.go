package search

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
)

// strata is into how many equally likely parts the batches' lengths are cut. Each part is
// predicted at its mean, which is exact for whatever grows in proportion to the length.
const strata = 8

// uneven is what the real lengths of its samples make of a step.
type uneven struct {
	subject Subject
	asked   graph.Config // with its seq
	worst   graph.Config
	typical []weighted // empty if every batch is like the worst
	// tokens is the mean of a sample's row, without padding.
	tokens  float64
	warning string
}

// weighted is a batch with its share of all steps.
type weighted struct {
	config graph.Config
	share  float64
}

// unevenOf describes the steps of c, which has lengths, by steps that have none.
func (s Subject) unevenOf(c graph.Config) (*uneven, error) {
	if s.Model.Finished() {
		return nil, errors.New("lengths changes the shapes, which a graph file has fixed; give the model itself")
	}
	counts, err := s.Lengths(c.Lengths)
	if err != nil {
		return nil, err
	}
	c.Seq = cmp.Or(c.Seq, int(counts[len(counts)-1]))
	resolved, err := s.Model.Resolve(fixed(c))
	if err != nil {
		return nil, err
	}
	if resolved.Seq == 0 {
		return nil, errors.New("lengths counts tokens, and the model takes no text")
	}
	u := &uneven{subject: s, asked: c, worst: c}
	length := func(i int) float64 { return float64(min(int(counts[i]), c.Seq)) }
	var squares float64
	for i := range counts {
		u.tokens, squares = u.tokens+length(i)/float64(len(counts)), squares+length(i)*length(i)/float64(len(counts))
	}
	rows, varied := resolved.Batch, length(0) < length(len(counts)-1)
	if resolved.Objective == "dpo" {
		rows *= 2
	}
	switch u.worst.Lengths = ""; resolved.Batching {
	case "packed": // attention costs as if all documents had the length of the mean token's
		u.worst.Document, u.tokens = cmp.Or(c.Document, int(math.Round(squares/u.tokens))), float64(c.Seq)
	case "longest":
		u.worst.Seq = int(length(len(counts) - 1))
		u.worst.PaddingMask = c.PaddingMask || varied && rows > 1 && masks(resolved)
		for seq, share := range batchLengths(len(counts), length, rows, resolved) {
			u.typical = append(u.typical, weighted{u.worst, share})
			u.typical[len(u.typical)-1].config.Seq = seq
		}
		slices.SortFunc(u.typical, func(a, b weighted) int { return a.config.Seq - b.config.Seq })
	default:
		padded := length(0) < float64(c.Seq)
		if u.worst.PaddingMask = c.PaddingMask || padded && masks(resolved); padded && c.Batching == "" {
			u.warning = fmt.Sprintf("every sample is padded to %d tokens; --batching longest pads to the longest of its batch, as most collators do", c.Seq)
		}
	}
	return u, nil
}

// masks reports whether padding reaches the model as a mask. Frameworks other than
// transformers pad on the right, where causal attention needs none.
func masks(c graph.Config) bool { return c.Framework == "" || c.Framework == "transformers" }

// batchLengths returns the lengths that stand for all batches, with their shares. A batch is
// as long as the longest of its rows, which are drawn at random from n sorted samples. Ranks
// wait for the slowest at every reduction, and the micro-steps between two even out by the
// root of their number.
func batchLengths(n int, length func(int) float64, rows int, c graph.Config) map[int]float64 {
	mesh, waits := c.Degrees(), 1.0
	if mesh.FSDP == 1 && !c.SyncsEveryStep() {
		waits = 1 / math.Sqrt(float64(max(c.Accumulate, 1)))
	}
	shares := map[int]float64{}
	var below, mean float64 // the chance of a batch so far, and their mean length in this stratum
	stratum := 1
	for i := range n {
		if i+1 < n && length(i+1) == length(i) {
			continue
		}
		sample := float64(i+1) / float64(n)
		upTo := (1-waits)*math.Pow(sample, float64(rows)) + waits*math.Pow(sample, float64(rows*mesh.Replicas()))
		for ; stratum <= strata && (float64(stratum)/strata <= upTo || i == n-1); stratum++ {
			edge := float64(stratum) / strata
			shares[int(math.Round(mean+(edge-below)*strata*length(i)))] += 1.0 / strata
			below, mean = edge, 0
		}
		below, mean = upTo, mean+(upTo-below)*strata*length(i)
	}
	return shares
}

// worst returns the step of the batch that needs most memory.
func (s Subject) worst(c graph.Config) (graph.Config, error) {
	if c.Lengths == "" {
		return c, nil
	}
	u, err := s.unevenOf(c)
	if err != nil {
		return c, err
	}
	return u.worst, nil
}

// tryUneven is [Subject.Try] for the worst batch, whose time will be that of the typical ones.
func (s Subject) tryUneven(c graph.Config) (Trial, error) {
	u, err := s.unevenOf(c)
	if err != nil {
		return Trial{}, err
	}
	t, err := s.Try(u.worst)
	t.uneven = u
	return t, err
}

// each visits the typical batches. They keep the checkpoints that the worst one chose.
func (t Trial) each(visit func(f *engine.Forecast, share float64) error) error {
	if t.uneven == nil || len(t.uneven.typical) == 0 {
		return visit(t.Forecast, 1)
	}
	for _, batch := range t.uneven.typical {
		c := batch.config
		if t.plain != nil {
			c.AC, c.ACModules = t.Graph.Config.AC, t.Graph.Config.ACModules
		}
		typical, err := t.uneven.subject.Try(c)
		if err == nil {
			err = visit(typical.Forecast, batch.share)
			typical.Release()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t Trial) expected(of func(*engine.Forecast) (float64, error)) (mean float64, err error) {
	err = t.each(func(f *engine.Forecast, share float64) error {
		seconds, err := of(f)
		mean += share * seconds
		return err
	})
	return mean, err
}

// Seconds returns the expected time of a step.
func (t Trial) Seconds() (float64, error) { return t.expected((*engine.Forecast).Seconds) }

// LeastSeconds returns a lower bound on that.
func (t Trial) LeastSeconds() (float64, error) { return t.expected((*engine.Forecast).LeastSeconds) }

// Finish returns the expected step, with the memory of the worst.
func (t Trial) Finish() (*engine.Result, error) {
	result, err := t.Forecast.Finish()
	u := t.uneven
	if err != nil || u == nil {
		return result, err
	}
	if len(u.typical) > 0 {
		var results []*engine.Result
		var shares []float64
		err := t.each(func(f *engine.Forecast, share float64) error {
			r, err := f.Finish()
			results, shares = append(results, r), append(shares, share)
			return err
		})
		if err != nil {
			return nil, err
		}
		result.TakeTimes(results, shares)
	}
	rows := float64(result.Tokens) / float64(result.Samples) / float64(u.worst.Seq) // two for a pair
	result.TokensPerSecond = result.SamplesPerSecond * rows * u.tokens
	result.Config.Seq, result.Config.Lengths = u.asked.Seq, u.asked.Lengths
	if u.warning != "" {
		result.Warnings = append(result.Warnings, u.warning)
	}
	return result, nil
}
