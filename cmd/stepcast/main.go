// Stepcast predicts the time and memory of one PyTorch training step on a GPU.
// Run stepcast help for its commands.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/internal/report"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitCheckFailed = 3
)

// gcPercent lets the heap triple between collections. One prediction then ends before the first.
const gcPercent = 200

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	os.Exit(run(os.Args[1:], os.Stdout, os.Stderr))
}

func run(args []string, stdout, stderr io.Writer) int {
	root := rootCommand(args...)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root, args)
	err := root.Execute()
	if err == nil {
		return 0
	}
	if errors.Is(err, errCheckFailed) {
		return exitCheckFailed
	}
	if !isClosedPipe(err) {
		root.PrintErrln("stepcast:", report.Line(err.Error()))
	}
	if isUsage(err) {
		return exitUsage
	}
	return exitFailure
}

// rootCommand returns the commands that args may need. The flags of all take as long to define as
// a quarter of a prediction, so predict gets only its own.
func rootCommand(args ...string) *cobra.Command {
	root := &cobra.Command{
		Use:     "stepcast",
		Short:   "Predict the time and memory of a PyTorch training step on a GPU, without the GPU",
		Example: "  stepcast predict llama_v3_1b --gpu H100 --batch 4 --seq 2048",
		Version: version(),
		Args:    unknownCommand,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },

		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(flagError)
	defer arrangeHelp(root)
	if root.AddCommand(predictCommand()); len(args) > 0 && args[0] == "predict" {
		return root
	}
	root.AddCommand(
		sweepCommand(), planCommand(), compareCommand(), checkCommand(), serveCommand(), recordCommand(),
		graphCommand(), traceCommand(), listCommand(), importCommand(), trainCommand(), calibrateCommand(), evaluateCommand(),
		campaignCommand(), profileCommand(), measureCommand(), probeCommand(), gpuCheckCommand(), versionCommand(),
	)
	return root
}

// usageError is a fault in the command line itself, rather than in a file.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func isUsage(err error) bool {
	return errors.As(err, &usageError{}) || errors.Is(err, stepcast.ErrUnknownModel) ||
		errors.Is(err, stepcast.ErrFixedOption) || errors.Is(err, stepcast.ErrNoProfiles) || errors.Is(err, stepcast.ErrGoal)
}

func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var known []string
	for _, c := range root.Commands() {
		known = append(known, c.Name())
	}
	return usageError{names.Unknown("command", args[0], known)}
}

// arguments is check with an error that shows the command's form.
func arguments(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := strayValue(args); err != nil {
			return err
		}
		if check(cmd, args) != nil {
			return usagef("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// strayValue names the value in "--compile cuda-graphs", which is left as an argument since a switch needs none.
func strayValue(args []string) error {
	for _, arg := range args {
		first, _, _ := strings.Cut(arg, ",")
		if _, err := os.Lstat(arg); err != nil && slices.Contains([]string{"true", "false", "cuda-graphs"}, first) {
			return usagef("a switch takes its value after an equals sign, as in --compile=%s", arg)
		}
	}
	return nil
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, w := range warnings {
		cmd.PrintErrln("warning:", report.Line(w))
	}
}
