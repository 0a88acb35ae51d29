package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/atomicfile"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/report"
	"github.com/stepcast/stepcast/profiler"
)

type profileFlags struct {
	device               deviceFlags
	step                 stepFlags
	output, model, shard string
	budget               time.Duration
	seed                 uint64
	dryRun, collectives  bool
	force                bool
}

func profileCommand() *cobra.Command {
	var f profileFlags
	cmd := &cobra.Command{
		Use:   "profile -o FILE",
		Short: "Time operators on this machine's GPU or CPU, for stepcast train",
		Long: `Time operators on this machine's GPU or CPU, for stepcast train.

The sweep covers every kernel family, and any part of it is balanced, so stop it
when you like. Each row is added to the file as it ends, and the same command
resumes. With --model, the flags of the step select that step's operators instead.`,
		Example: `  stepcast profile -o profiles.csv --budget 30m
  stepcast profile -o profiles.csv --model gpt2 --batch 8 --seq 1024
  stepcast profile --dry-run --gpu A100`,
		Args: arguments(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.output, "output", "o", "", "add the rows to `FILE`")
	flags.BoolVar(&f.force, "force", false, "replace the file, and don't resume")
	flags.DurationVar(&f.budget, "budget", 0, "stop after this `TIME`, such as 10m, and not at the plan's end")
	flags.StringVar(&f.model, "model", "", "time only the distinct operators of one step of `MODEL`")
	flags.StringVar(&f.shard, "shard", "", "run part `I/N` of the plan; in a Slurm array, the task's own by default")
	flags.Uint64Var(&f.seed, "seed", 0, "another `N` draws other shapes")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the plan and its expected duration, without a device")
	flags.BoolVar(&f.collectives, "collectives", false, "time collectives between GPUs instead, as one of the ranks that torchrun starts")
	f.device.addTo(cmd)
	flags.StringVar(&f.device.Backend, "backend", "", "`NAME` is torch (the default where PyTorch is found) or cuda (needs no Python)")
	f.device.addLibraries(cmd)
	f.step.addTo(cmd)
	describeGPU(cmd, "the YAML `FILE` of a GPU that isn't built in; with --dry-run, the GPU to plan for")
	return cmd
}

func (f *profileFlags) run(cmd *cobra.Command) error {
	opts, err := f.device.options(cmd, f.step.gpu)
	if err != nil {
		return err
	}
	shard, err := f.check(cmd)
	if err != nil {
		return err
	}
	if opts.OnCPU() {
		f.step.gpu = graph.CPU
	}
	if f.collectives {
		return f.runCollectives(cmd, opts)
	}
	if f.dryRun {
		return f.preview(cmd, opts, shard)
	}
	if f.model != "" { // a fault in it needn't wait for the device
		if _, err := stepcast.Build(f.model, f.step.config, stepcast.Options{GPU: f.step.gpu}); err != nil {
			return err
		}
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	p, err := profiler.Open(ctx, opts)
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	defer func() { _ = p.Close() }() // every row is written by then
	cmd.PrintErrln(report.Line(fmt.Sprintf("profiling %s with %s", p.GPU().Name, p.Software())))
	warn(cmd, p.Warnings())
	plan, err := f.plan(p.GPU(), p.Torch())
	if err != nil {
		return err
	}
	if f.force {
		if err := os.Remove(f.output); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	summary, err := p.Run(ctx, plan.Shard(shard), f.output, profiler.RunOptions{Budget: f.budget, Progress: countdown(cmd, "profiling")})
	warn(cmd, summary.Warnings)
	switch {
	case ctx.Err() != nil && f.force:
		return fmt.Errorf("interrupted after %d calls; they are in %s, and the command resumes without --force", summary.Timed, f.output)
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted after %d calls; they are in %s, and the same command resumes", summary.Timed, f.output)
	case err != nil:
		return err
	}
	return report.Profile(cmd.OutOrStdout(), f.output, summary)
}

func (f *profileFlags) runCollectives(cmd *cobra.Command, opts profiler.Options) error {
	for _, flag := range []string{"model", "budget", "shard", "seed", "dry-run", "backend", "force"} {
		if cmd.Flags().Changed(flag) {
			return usagef("--collectives has a short, fixed plan, and takes no --%s", flag)
		}
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	rows, err := profiler.Collectives(ctx, opts, f.output)
	if errors.Is(err, profiler.ErrNoRanks) {
		return usageError{err}
	}
	if err == nil && rows > 0 {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), report.Line(fmt.Sprintf("added %d collectives to %s", rows, f.output)))
	}
	return err
}

// check finds the faults that need no device, and returns this run's part of the plan.
func (f *profileFlags) check(cmd *cobra.Command) (shard profiler.Shard, err error) {
	for _, key := range graph.ConfigKeys() {
		if f.model == "" && key != "precision" && key != "torch" && cmd.Flags().Changed(flagName(key)) {
			return shard, usagef("--%s describes a step, so it needs --model", flagName(key))
		}
	}
	if cmd.Flags().Changed("shard") {
		shard, err = parseShard(f.shard)
	} else {
		shard, err = slurmShard(os.Getenv)
	}
	switch {
	case err != nil:
		return shard, usageError{err}
	case cmd.Flags().Changed("budget") && f.budget <= 0:
		return shard, usagef("--budget must be a time above zero, such as 10m")
	case f.force && shard.Count > 1:
		return shard, usagef("--force would discard the rows of the other parts; remove the file before they start")
	case f.dryRun:
		return shard, nil
	case f.output == "":
		return shard, usagef("name the file to write with -o")
	case f.force:
		return shard, (&outputFlags{f.output, true}).check(append(specFiles(f.step.gpu), f.model)...)
	}
	return shard, atomicfile.Check(f.output, true)
}

func (f *profileFlags) preview(cmd *cobra.Command, opts profiler.Options, shard profiler.Shard) error {
	spec, err := lookupGPU(f.step.gpu)
	if err != nil {
		return err
	}
	plan, err := f.plan(spec, "")
	if err != nil {
		return err
	}
	if plan = plan.Shard(shard); strings.EqualFold(opts.Backend, profiler.CUDA) {
		plan = plan.Native()
	}
	return report.ProfilePlan(cmd.OutOrStdout(), spec.Name, plan.Within(f.budget), plan)
}

// plan follows the installed release of PyTorch unless --torch names another.
func (f *profileFlags) plan(spec gpu.Spec, installed string) (profiler.Plan, error) {
	config, err := withoutAuto(f.model, f.step, budgetFlag{})
	if err != nil {
		return nil, err
	}
	config.Torch = cmp.Or(config.Torch, installed)
	if f.model == "" {
		return profiler.Sweep(profiler.SweepOptions{GPU: spec, Torch: config.Torch, Precision: config.Precision, Seed: f.seed})
	}
	var g *graph.Graph
	model, err := stepcast.LookupModel(f.model)
	if err == nil {
		g, err = model.Build(config, spec.Target())
	} else { // a graph file, or the same error again
		g, err = stepcast.Build(f.model, f.step.config, stepcast.Options{GPU: f.step.gpu})
	}
	if err != nil {
		return nil, err
	}
	if g.Target.Device != spec.Target().Device {
		return nil, errors.New(f.model + ": was built for " + g.Target.Device + "; give that as --device")
	}
	if g.Config.Compile != "" {
		program, err := engine.Lower(g)
		if err != nil {
			return nil, err
		}
		g = program.Stages[0].Graph
	}
	return profiler.StepPlan(g, spec)
}
