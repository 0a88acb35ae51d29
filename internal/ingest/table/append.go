package table

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/internal/atomicfile"
)

// AppendRow adds a row to a CSV file, which it creates with that header if need
// be. Any number of processes may append to one file at once. An existing file
// must have a column for each value that isn't empty or dispensable. A last row that was cut
// short is removed first, since it would spoil the new one or make the table unreadable.
func AppendRow(path string, columns, values []string, dispensable ...string) error {
	return atomicfile.Locked(path, func(f *os.File) error {
		first, last, size, err := Ends(f)
		if err != nil {
			return err
		}
		if torn(first, last, size, columns) {
			size, last = size-int64(len(last)), ""
			if err := f.Truncate(size); err != nil {
				return err
			}
		}
		var text bytes.Buffer
		lines := [][]string{columns, values}
		if size > 0 {
			cells, err := underHeader(first, columns, values, dispensable)
			if err != nil {
				return fmt.Errorf("%s:1: %w", path, err)
			}
			if lines = [][]string{cells}; last != "" {
				text.WriteByte('\n')
			}
		}
		if err := csv.NewWriter(&text).WriteAll(lines); err != nil {
			return err
		}
		return atomicfile.Append(f, text.Bytes())
	})
}

// torn reports whether what follows a file's last line break is part of a line. A
// comment, or a row that lacks only its line break, is not.
func torn(first, last string, size int64, columns []string) bool {
	if size == int64(len(last)) {
		return strings.HasPrefix(strings.Join(columns, ","), last)
	}
	header, _ := newReader([]byte(first), ',').Read() // underHeader refuses a bad one
	if !slices.ContainsFunc(header, func(name string) bool { return SameColumn(name, columns[0]) }) {
		return false // the file is left as it is
	}
	cells, err := newReader([]byte(last), ',').Read()
	return !strings.HasPrefix(last, "#") && (errors.Is(err, csv.ErrQuote) || err == nil && len(cells) < len(header))
}

// underHeader puts the values in the order of an existing header line.
func underHeader(line string, columns, values, dispensable []string) ([]string, error) {
	header, _ := csv.NewReader(strings.NewReader(line)).Read() // a bad one lacks the columns
	cells := make([]string, len(header))
	for i, name := range header {
		header[i] = key(columnName(name))
	}
	for i, column := range columns {
		at := slices.Index(header, key(columnName(column)))
		if at >= 0 {
			cells[at] = values[i]
		} else if values[i] != "" && !slices.Contains(dispensable, column) && column != VersionColumn {
			return nil, fmt.Errorf("the table has no column %s; add it, or name another file", column)
		}
	}
	return cells, nil
}

// Ends returns a file's first line, what follows its last line break, and its size.
func Ends(f *os.File) (first, last string, size int64, err error) {
	const chunkBytes = 4096
	if size, err = f.Seek(0, io.SeekEnd); err != nil {
		return "", "", 0, err
	}
	// A missing line break is no error here, and a failing disk shows below.
	first, _ = bufio.NewReader(io.NewSectionReader(f, 0, min(size, chunkBytes))).ReadString('\n')
	for span := int64(chunkBytes); ; span *= 2 {
		tail := make([]byte, min(size, span))
		if _, err := f.ReadAt(tail, size-int64(len(tail))); err != nil {
			return "", "", 0, err
		}
		if i := bytes.LastIndexByte(tail, '\n'); i >= 0 || span >= size {
			return strings.TrimPrefix(first, "\ufeff"), string(tail[i+1:]), size, nil
		}
	}
}
