package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/kineto"
	"github.com/stepcast/stepcast/internal/report"
)

func evaluateCommand() *cobra.Command {
	var source sourceFlags
	var gpuName string
	var config graph.Config
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "evaluate STEPS|TRACE",
		Short: "Compare predictions with measured steps, or with a profiler trace",
		Long: `Compare predictions with a table of measured steps.

The table is CSV with the columns model and gpu, and any of the measurements step_ms,
peak_memory_bytes, reserved_memory_bytes and fits. It may also have the options of
predict (kv_cache for --kv-cache), and other predictors' answers as NAME_ms and
NAME_memory_bytes. A flag of the step stands for a column that the table lacks.

A PyTorch profiler trace with shapes is compared kernel family by kernel family.`,
		Example: "  stepcast evaluate steps.csv\n  stepcast evaluate steps.csv --mode analytic --json",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, err := source.options()
			if err != nil {
				return err
			}
			if opts.GPU = gpuName; kineto.IsTrace(args[0]) {
				for _, key := range graph.ConfigKeys() {
					if cmd.Flags().Changed(flagName(key)) {
						return usagef("--%s serves only a table; a profiler trace holds its operators already", flagName(key))
					}
				}
				return evaluateProfilerTrace(cmd, args[0], opts, asJSON)
			}
			if err := checkTableGPU(args[0], gpuName); err != nil {
				return err
			}
			e, err := stepcast.EvaluateWith(args[0], config, opts)
			if err != nil {
				return err
			}
			if asJSON {
				err = report.JSON(cmd.OutOrStdout(), e)
			} else {
				err = report.Evaluation(cmd.OutOrStdout(), e)
			}
			warn(cmd, e.Warnings)
			if err == nil && len(e.Rows) == 0 {
				return fmt.Errorf("%s: no row could be predicted", args[0])
			}
			if asJSON && len(e.Skipped) > 0 {
				warn(cmd, []string{fmt.Sprintf(`%d of %d rows could not be predicted; "skipped" says why`, len(e.Skipped), len(e.Skipped)+len(e.Rows))})
			}
			if !asJSON {
				var warnings warningTally
				for _, row := range e.Rows {
					warnings.add(row.Prediction.Warnings)
				}
				warn(cmd, warnings.summary())
			}
			return err
		},
	}
	source.addTo(cmd)
	cmd.Flags().StringVar(&gpuName, "gpu", "", "the `GPU` of a table without that column, or that a trace ran on (default the one that it names)")
	cmd.Flags().SortFlags = false
	addOptions(cmd, func(key string) pflag.Value { return configValue{&config, key} })
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// checkTableGPU refuses --gpu for a table whose rows name their own.
func checkTableGPU(path, gpuName string) error {
	if gpuName == "" {
		return nil
	}
	if _, unused, _ := datasets.ReadStepsWith(path, gpuName, graph.Config{}); len(unused) > 0 { // evaluating reports a bad table
		return usagef("--gpu serves only a profiler trace, or a table without a gpu column; each row of %s names its own", path)
	}
	_, err := lookupGPU(gpuName)
	return err
}
