package main

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/launch"
	"github.com/stepcast/stepcast/internal/ingest/table"
	"github.com/stepcast/stepcast/internal/report"
	"github.com/stepcast/stepcast/internal/search/sweeps"
)

// axisValue is the flag of one option of a sweep. Repeating it adds values.
type axisValue struct {
	grid *sweeps.Grid
	key  string
}

func (v axisValue) Set(text string) error { return v.grid.Add(v.key, sweeps.Split(v.key, text)...) }
func (v axisValue) String() string        { return strings.Join(v.grid.Values(v.key), ";") }
func (v axisValue) Type() string          { return configValue{key: v.key}.Type() }

type sweepFlags struct {
	grid          sweeps.Grid
	list          string
	launch        launchFlags
	source        sourceFlags
	budget        budgetFlag
	log           logFlag
	pictures      pictureFlags
	asCSV, asJSON bool
}

func sweepCommand() *cobra.Command {
	var f sweepFlags
	cmd := &cobra.Command{
		Use:   "sweep [MODEL...]",
		Short: "Predict every combination of options, or a list of configurations",
		Long: `Predict every combination of options, or a list of configurations, on all cores.

Each flag of the step takes several values, with commas or by repeating the flag.
A value of --mesh, --offload, --fused-ops, --ac-modules or --lora-modules holds commas
itself, so repeat those flags, or write semicolons between the values. The last flag varies fastest.

A configuration that fails is reported, and the rest go on. The exit status is 1
only if all fail.`,
		Example: `  stepcast sweep gpt2 --batch 1,2,4 --seq 512,1024 --precision HP,MP --ac none,full --gpu H100,A100
  stepcast sweep llama_v3_1b --mesh dp=8 --mesh fsdp=4,tp=2 --csv
  stepcast sweep gpt2 --configs list.yaml --log predictions.csv`,
		Args: arguments(cobra.ArbitraryArgs),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.list, "configs", "", "a YAML or CSV `FILE` of configurations, each laid over the flags")
	flags.VarPF(gpuAxis{axisValue{&f.grid, sweeps.GPUKey}}, "gpu", "", "a `GPU` from stepcast list, or a YAML specification").DefValue = stepcast.DefaultGPU
	addOptions(cmd, func(key string) pflag.Value { return axisValue{&f.grid, key} })
	flags.Var(axisValue{&f.grid, sweeps.GPUsKey}, "gpus", "a launch file's run starts on `N` GPUs")
	f.launch.addTo(cmd)
	f.budget.addTo(cmd)
	f.source.addTo(cmd)
	f.log.addTo(cmd)
	f.pictures.addReport(cmd, "a plot of speed against memory")
	flags.BoolVar(&f.asCSV, "csv", false, "print CSV")
	flags.BoolVar(&f.asJSON, "json", false, "print a JSON array of predictions")
	return cmd
}

type gpuAxis struct{ axisValue }

func (gpuAxis) Type() string { return "option" }

// configurations returns the list's entries and what lies under each of them.
func (f *sweepFlags) configurations(cmd *cobra.Command, models []string) (entries []sweeps.Grid, base sweeps.Grid, err error) {
	if len(models) == 0 && f.list == "" {
		return nil, base, usagef("name a model, or a list of configurations with --configs")
	}
	for _, name := range f.grid.Values(sweeps.GPUKey) {
		if _, err := lookupGPU(name); err != nil {
			return nil, base, err
		}
	}
	for _, model := range models {
		if launch.IsFile(model) {
			if _, err := stepcast.ReadLaunch(model, graph.Config{}, f.launch.LaunchOptions); errors.Is(err, launch.ErrOtherFile) {
				return nil, base, usagef("%s: is no model; give a list of configurations with --configs, or a launch file's tool with --tool", model)
			}
		} else if _, err := stepcast.LookupModel(model); errors.Is(err, stepcast.ErrUnknownModel) {
			return nil, base, err
		} else if table.Ext(model) == ".csv" {
			return nil, base, usagef("%s: is no model; give a list of configurations with --configs", model)
		}
	}
	if err := base.Add(sweeps.ModelKey, models...); err != nil {
		return nil, base, usageError{err}
	}
	if base = base.Over(f.grid); f.list == "" {
		return []sweeps.Grid{{}}, base, nil
	}
	entries, listed, ignored, err := sweeps.ReadList(f.list)
	if len(ignored) > 0 {
		warn(cmd, []string{fmt.Sprintf("%s: these columns are no options, and have no effect: %s", f.list, strings.Join(ignored, ", "))})
	}
	return entries, base.Over(listed), err
}

func (f *sweepFlags) run(cmd *cobra.Command, models []string) error {
	if f.asCSV && f.asJSON {
		return usagef("give --csv or --json, not both")
	}
	entries, base, err := f.configurations(cmd, models)
	if err != nil {
		return err
	}
	opts, err := f.source.options()
	files := append(f.source.files(), f.list, f.log.path)
	for _, g := range append([]sweeps.Grid{base}, entries...) {
		files = append(append(files, g.Values(sweeps.ModelKey)...), specFiles(g.Values(sweeps.GPUKey)...)...)
	}
	if err := cmp.Or(err, sweeps.CheckSize(entries, base), f.log.check(), f.pictures.check(files...)); err != nil {
		return err
	}
	if f.grid.Values(sweeps.GPUsKey) != nil && !slices.ContainsFunc(files, launch.IsFile) {
		return usagef("--gpus serves only a launch file; give a model's GPUs with --mesh, as in dp=8")
	}
	if opts.Launch, err = f.launch.options(cmd, graph.Config{}, files...); err != nil {
		return err
	}
	opts.MemoryBudgetBytes, opts.Launch.Off = f.budget.bytes, nil // each case has its own
	outcomes, err := stepcast.Sweep(cases(sweeps.Points(entries, base)), opts)
	if err != nil {
		return err
	}
	out := report.SweepTable(cmd.OutOrStdout(), sweeps.Varied(entries, base))
	if f.asCSV {
		out = report.SweepCSV(cmd.OutOrStdout())
	} else if f.asJSON {
		out = report.SweepJSON(cmd.OutOrStdout())
	}
	var rows, failed int
	var warnings warningTally
	var tradeOff report.TradeOff
	for o := range outcomes {
		rows++
		if err := cmp.Or(out.Write(o), f.log.add(o)); err != nil {
			return err
		}
		if f.pictures.wanted() {
			tradeOff.Add(o.Prediction)
		}
		if o.Err != nil {
			failed++
			warn(cmd, []string{fmt.Sprintf("%s: %v", cmp.Or(o.Label, fmt.Sprint("row ", rows)), o.Err)})
		} else {
			warnings.add(o.Prediction.Warnings)
		}
	}
	if !f.asCSV && !f.asJSON {
		warn(cmd, warnings.summary())
	}
	if err := out.Close(); err != nil {
		return err
	}
	if failed < rows {
		return f.pictures.write(cmd, f.pictures.report, tradeOff.WritePage)
	}
	return errors.New("no configuration could be predicted")
}

func cases(points iter.Seq[sweeps.Point]) iter.Seq[stepcast.Case] {
	return func(yield func(stepcast.Case) bool) {
		for p := range points {
			if !yield(stepcast.Case{Model: p.Model, GPU: p.GPU, Config: p.Config, GPUs: p.GPUs, Off: p.Off, Label: p.Source, Err: p.Err}) {
				return
			}
		}
	}
}
