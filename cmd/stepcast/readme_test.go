package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/internal/dev/testenv"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```")
	// mention matches a command in backquotes, or a line of a block that has one with arguments.
	mention     = regexp.MustCompile("(?m)(?:`|^)stepcast ([a-z-]+)( [A-Z-][^`\n]*|`)")
	startsOnGPU = regexp.MustCompile(`^.*stepcast (campaign|profile|measure|probe|gpu-check) `)
	// setUp matches the lines that fetch, build or test the project itself.
	setUp = regexp.MustCompile(`(?m)^(git clone|cd stepcast|go (install|build|test)|make)\b.*$`)
)

// TestTheManualsCommandsRun runs each page's sh blocks in order, in one folder that starts
// with a copy of examples/. docs/contributing.md has the rules for a block's first line.
func TestTheManualsCommandsRun(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		testenv.Missing(t, "needs sh")
	}
	pages, _ := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	for _, page := range append(pages, filepath.Join(testenv.Root(), "README.md")) {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(page)
			if err != nil {
				t.Fatal(err)
			}
			own := strings.ReplaceAll(string(text), "\r", "")
			ran, renewed := runPage(t, own)
			if ran == 0 && filepath.Base(page) == "README.md" {
				t.Error("the README has no command to run")
			}
			if *writeSamples && renewed != own {
				if err := os.WriteFile(page, []byte(renewed), 0o666); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// runPage also returns the page with today's figures in its sample outputs.
func runPage(t *testing.T, page string) (ran int, renewed string) {
	renewed = page
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "examples"), os.DirFS(filepath.Join(testenv.Root(), "examples"))); err != nil {
		t.Fatal(err)
	}
	var output *string // of the block before, if that ran
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		script := strings.ReplaceAll(setUp.ReplaceAllString(block[2], ""), "go run ./cmd/stepcast", "stepcast")
		language, need, _ := strings.Cut(block[1], " ")
		before := output
		output = nil
		switch name, isFile := strings.CutPrefix(need, "file="); {
		case isFile:
			if err := os.WriteFile(filepath.Join(dir, name), []byte(block[2]), 0o600); err != nil {
				t.Fatal(err)
			}
		case language == "text" && before != nil:
			sample := block[2]
			if *writeSamples {
				sample = withFiguresOf(*before, sample)
				renewed = strings.Replace(renewed, block[0], "```text\n"+sample+"```", 1)
			}
			if !showsOutput(sample, *before) {
				t.Errorf("the page shows\n%s\nbut the commands print\n%s\n-write-samples renews its figures", sample, *before)
			}
		case language != "sh":
			if language == "" && regexp.MustCompile(`(?m)^stepcast [a-z]`).MatchString(script) {
				t.Errorf("this block needs sh after its fence, or text if it is output:\n%s", script)
			}
		case need == "", need == "needs-python" && os.Getenv("STEPCAST_PYTHON") != "":
			if line := otherProgram(script); line != "" {
				t.Errorf("a block that runs may start only stepcast, cat, echo and head; say after its fence what this needs: %s", line)
				continue
			}
			shell := exec.Command("sh", "-ec", script) // TestMain has put stepcast on the PATH
			shell.Dir, shell.Env = dir, append(os.Environ(), "HF_HUB_OFFLINE=1")
			out, err := shell.CombinedOutput()
			if err != nil {
				t.Errorf("%s%v:\n%s", script, err, out)
			}
			output, ran = new(string(out)), ran+strings.Count(script, "stepcast ")
		case need == "needs-python", need == "needs-gpu" && startsOnGPU.MatchString(script):
			checkCommandLines(t, script)
		case need == "set-up":
			checkCIRuns(t, block[2])
		case need != "synopsis":
			t.Errorf("%q is no kind of block, or its first command needs no GPU:\n%s", block[1], script)
		}
	}
	checkFlagsExist(t, page)
	return ran, renewed
}

// checkCIRuns looks for the first two words of each line in the script of CI.
func checkCIRuns(t *testing.T, script string) {
	t.Helper()
	ci := string(read(t, filepath.Join(testenv.Root(), ".ci", "run")))
	for line := range strings.Lines(script) {
		if words := strings.Fields(line); len(words) < 2 || !strings.Contains(ci, words[0]+" "+words[1]) {
			t.Errorf("CI doesn't run %s", line)
		}
	}
}

// checkFlagsExist covers the commands that can't run as they stand: synopses, and those within a sentence.
func checkFlagsExist(t *testing.T, page string) {
	t.Helper()
	for _, line := range mention.FindAllStringSubmatch(page, -1) {
		root := rootCommand()
		addCompletion(root, line[1:2])
		cmd, _, err := root.Find(line[1:2])
		if err != nil || cmd == root {
			t.Errorf("%s: there is no such command", line[0])
			continue
		}
		for _, name := range regexp.MustCompile(`--([a-z0-9-]+)`).FindAllStringSubmatch(line[2], -1) {
			if cmd.Flags().Lookup(name[1]) == nil {
				t.Errorf("%s: there is no flag %s", line[0], name[0])
			}
		}
	}
}

func TestTheManualStaysShort(t *testing.T) {
	const maxWords = 24000
	pages, _ := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	words := 0
	for _, page := range append(pages, filepath.Join(testenv.Root(), "README.md")) {
		if filepath.Base(page) != "options.md" { // it is generated
			words += len(strings.Fields(string(read(t, page))))
		}
	}
	if words > maxWords {
		t.Errorf("the README and docs/ hold %d words, over %d", words, maxWords)
	}
}

func TestTheReadmesGoIsAnExampleThatRuns(t *testing.T) {
	examples := string(read(t, filepath.Join(testenv.Root(), "example_test.go")))
	for _, block := range codeBlock.FindAllStringSubmatch(string(read(t, filepath.Join(testenv.Root(), "README.md"))), -1) {
		if block[1] == "go" && !strings.Contains(examples, strings.TrimSpace(block[2])) {
			t.Errorf("example_test.go lacks %s", block[2])
		}
	}
}

// otherProgram returns a line that could install something or change the machine's settings, or "".
func otherProgram(script string) string {
	for line := range strings.Lines(strings.ReplaceAll(script, "\\\n", " ")) {
		if words := strings.Fields(line); len(words) > 0 && !slices.Contains([]string{"stepcast", "cat", "echo", "head", "#"}, words[0]) {
			return line
		}
	}
	return ""
}

// showsOutput reports whether the output has the sample's lines in a row. A line of ... stands for any lines.
func showsOutput(sample, output string) bool {
	pattern := strings.ReplaceAll("\n"+regexp.QuoteMeta(sample), "\n"+`\.\.\.`+"\n", `\n(?:.*\n)*`)
	return regexp.MustCompile(pattern).MatchString("\n" + output)
}

var writeSamples = flag.Bool("write-samples", false, "renew the figures in the manual's sample outputs")

// withFiguresOf replaces each line of a sample by the output's next one that differs only in its figures.
func withFiguresOf(output, sample string) string {
	figures := regexp.MustCompile(`[-+<]?\d[\d.,]*|[ █]`)
	printed, lines := strings.Split(output, "\n"), strings.Split(sample, "\n")
	for i, line := range lines {
		alike := func(other string) bool {
			return figures.ReplaceAllString(other, "") == figures.ReplaceAllString(line, "")
		}
		if at := slices.IndexFunc(printed, alike); at >= 0 && line != "" && line != "..." {
			lines[i], printed = printed[at], printed[at+1:]
		}
	}
	return strings.Join(lines, "\n")
}

func TestSamplesAreRenewedLineByLine(t *testing.T) {
	if got := withFiguresOf("a  9\nb 1,000 ms\na 10\n", "b 2.5 ms\n...\na 1\nc 1\n"); got != "b 1,000 ms\n...\na 10\nc 1\n" {
		t.Errorf("got %q", got)
	}
}

func TestSampleOutputIsCompared(t *testing.T) {
	for sample, want := range map[string]bool{"b 2\nc\n": true, "a\n...\nc\n": true, "a\nc\n": false, "b 3\n": false, "b\n": false} {
		if showsOutput(sample, "a\nb 2\nc\n") != want {
			t.Errorf("%q: want %v", sample, want)
		}
	}
}

func TestHelpExamplesAreValidCommands(t *testing.T) {
	for _, cmd := range rootCommand().Commands() {
		checkCommandLines(t, cmd.Example)
	}
}

var commandLine = regexp.MustCompile(`(?m)^\s*stepcast ([^#|>\n]*)`)

// checkCommandLines parses each line that starts with stepcast, and runs none.
func checkCommandLines(t *testing.T, script string) {
	t.Helper()
	for _, line := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		root, args := rootCommand(), strings.Fields(line[1])
		addCompletion(root, args)
		cmd, rest, err := root.Find(args)
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err == nil {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil {
			t.Errorf("stepcast %s: %v", line[1], err)
		}
	}
}
