package datasets

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/atomicfile"
	"github.com/stepcast/stepcast/internal/ingest/table"
)

// AppendProfiles adds rows to a profile, which it creates if need be. Any number
// of processes may append to one file at once. A last line that a killed writer
// left unfinished is removed first.
func AppendProfiles(path string, rows ...Row) error {
	return atomicfile.Locked(path, func(f *os.File) error { return appendProfiles(f, rows) })
}

// ResumeProfiles returns the rows of a profile that [AppendProfiles] can add to,
// and leaves it ready for that.
func ResumeProfiles(path string) (rows []Row, err error) {
	err = atomicfile.Locked(path, func(f *os.File) error {
		if err := appendProfiles(f, nil); err != nil {
			return err
		}
		rows, err = ReadProfiles(path)
		return err
	})
	return rows, err
}

func appendProfiles(f *os.File, rows []Row) error {
	var text bytes.Buffer
	if err := WriteProfiles(&text, rows); err != nil {
		return err
	}
	header, _ := text.ReadString('\n') // every profile has one
	first, last, size, err := table.Ends(f)
	if err != nil {
		return err
	}
	var before string
	switch {
	case size == int64(len(last)) && strings.HasPrefix(header, last):
		before, err = header, f.Truncate(0)
	case strings.TrimSpace(first) != strings.TrimSpace(header):
		return fmt.Errorf("%s:1: this isn't the header that stepcast profile writes, so rows can't be added; name another file", f.Name())
	case last == "":
	case wholeProfileLine(last, header):
		before = "\n"
	default:
		err = f.Truncate(size - int64(len(last)))
	}
	if err != nil {
		return err
	}
	return atomicfile.Append(f, append([]byte(before), text.Bytes()...))
}

// wholeProfileLine tells a line that only lacks its line break from a torn one,
// which lacks the version in its last cell.
func wholeProfileLine(line, header string) bool {
	cells, err := csv.NewReader(strings.NewReader(line)).Read()
	return err == nil && len(cells) > strings.Count(header, ",") && cells[len(cells)-1] != ""
}

// AppendStep adds a measured step to a table for [ReadSteps], which it creates if
// need be. Any number of processes may append to one file at once. The table must
// be separated by commas, and have a column for each option that the step sets.
func AppendStep(path string, s Step) error {
	columns := slices.Concat([]string{"model", "gpu"}, graph.ConfigKeys(), []string{"step_ms", "peak_memory_bytes"})
	values := []string{table.Escape(table.RelativeTo(path, s.Model)), table.Escape(table.RelativeTo(path, s.GPU))}
	for _, key := range graph.ConfigKeys() {
		values = append(values, table.Escape(s.Config.Get(key)))
	}
	// Four decimals can't be taken for a group of thousands.
	values = append(values, "", "")
	if s.StepMS != 0 {
		values[len(values)-2] = strconv.FormatFloat(s.StepMS, 'f', 4, 64)
	}
	if s.PeakMemoryBytes > 0 {
		values[len(values)-1] = strconv.FormatInt(s.PeakMemoryBytes, 10)
	}
	reserved, fits, dispensable := "", "", []string(nil)
	if s.ReservedMemoryBytes > 0 {
		reserved = strconv.FormatInt(s.ReservedMemoryBytes, 10)
	}
	if s.Fits != nil {
		fits = strconv.FormatBool(*s.Fits)
	}
	if s.StepMS != 0 { // a table from before these two columns still takes a timed step
		dispensable = []string{"reserved_memory_bytes", "fits"}
	}
	return table.AppendRow(path, append(columns, "reserved_memory_bytes", "fits", table.VersionColumn),
		append(values, reserved, fits, table.RowVersion(graph.ConfigKeys(), s.Config.Get)), dispensable...)
}
