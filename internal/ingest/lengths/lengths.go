// Package lengths reads the token counts of a data set's samples.
package lengths

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/stepcast/stepcast/internal/ingest/table"
)

const (
	// MaxBytes is the limit on the text, which holds over ten million samples.
	MaxBytes  = 64 << 20
	maxTokens = 1 << 24
	// maxTitles is how many lines of text may come before the counts. With more, it is another kind of file.
	maxTitles = 3
)

// IsInline reports whether the option lengths holds the counts themselves.
func IsInline(option string) bool { return strings.Trim(option, "0123456789,") == "" }

// Read returns the counts that the option lengths stands for, sorted. It is a file's path,
// or the counts themselves with commas.
func Read(option string) ([]int32, error) {
	if IsInline(option) {
		return Parse("lengths", []byte(strings.ReplaceAll(option, ",", "\n")))
	}
	text, err := table.ReadText(option, MaxBytes)
	if err != nil {
		return nil, err
	}
	return Parse(option, text)
}

// Parse reads one count a line, and returns them sorted. It also reads a JSON list, and a table
// with one column of whole samples' lengths, such as seq_len or num_tokens. Titles, comments and empty lines are
// passed over, and so are samples without a token, which no trainer keeps.
func Parse(name string, text []byte) (counts []int32, err error) {
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	isList := bytes.HasPrefix(bytes.TrimSpace(text), []byte("["))
	if isList && bytes.Count(text, []byte("[")) > 1 {
		return nil, fmt.Errorf("%s: holds a list of lists, such as token ids; give the length of each", name)
	}
	number, titles, started, from := 0, 0, false, column{}
	for line := range strings.Lines(string(text)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.Trim(line, " \r\n"); !started && titles < maxTitles && isTitle(line) {
			titles++
			from = columnOf(line)
			started = from.of > 0
			continue
		}
		for rest, more := from.cell(line), true; more; {
			word := rest
			if more = false; isList {
				word, rest, more = strings.Cut(rest, ",")
			}
			if word = strings.Trim(word, padding); word == "" {
				continue
			}
			tokens, ok := count(word)
			if !ok {
				return nil, fmt.Errorf("%s:%d: %.40q is no token count; write one whole number up to %d on each line, without separators", name, number, word, maxTokens)
			}
			if started = true; tokens > 0 {
				counts = append(counts, tokens)
			}
		}
	}
	if len(counts) == 0 {
		return nil, fmt.Errorf("%s: holds no token count", name)
	}
	slices.Sort(counts)
	return counts, nil
}

// padding is what a spreadsheet or a JSON list has around a count.
const padding = " \t\",;[]\x1a"

func count(word string) (int32, bool) {
	tokens, err := strconv.ParseFloat(word, 64)
	_, fraction, _ := strings.Cut(word, ".")
	return int32(tokens), err == nil && tokens >= 0 && tokens <= maxTokens && tokens == math.Trunc(tokens) && len(fraction) != 3 // 1.000 may be a thousand
}

// isTitle reports whether a line before the first count is text. One that ends in a digit
// may be a row of a table.
func isTitle(line string) bool {
	word := strings.Trim(line, padding)
	_, err := strconv.ParseFloat(word, 64)
	return word != "" && err != nil && !strings.ContainsAny(word[:1], "0123456789+-") && (!strings.ContainsAny(word, separators) || strings.Trim(word, "0123456789") == word)
}

const separators = ",;\t"

// column is the place of the counts in a table's rows. The zero value stands for whole lines.
type column struct {
	separator string
	index, of int
}

// columnOf finds the one column of a header whose name tells of lengths. It finds none
// in a histogram, or where the lengths are those of a sample's parts.
func columnOf(header string) (c column) {
	at := strings.IndexAny(header, separators)
	if at < 0 {
		return column{}
	}
	names := strings.Split(strings.ToLower(header), header[at:at+1])
	for i, name := range names {
		isLength := hasWord(name, "len length lengths seqlen tokens ntokens") || hasWord(name, "token") && hasWord(name, "count")
		if !isLength && !hasWord(name, "count counts frequency freq samples total") {
			continue
		}
		if !isLength || c.of > 0 || hasWord(name, "prompt answer completion response output char chars word words") {
			return column{}
		}
		c = column{header[at : at+1], i, len(names)}
	}
	return c
}

// hasWord reports whether one of some words, with spaces between them, is part of a column's name.
func hasWord(name, words string) bool {
	parts := strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
	return slices.ContainsFunc(strings.Fields(words), func(word string) bool { return slices.Contains(parts, word) })
}

// cell returns the column's part of a line, or all of a line that has other columns.
func (c column) cell(line string) string {
	if c.of == 0 || strings.Count(line, c.separator) != c.of-1 {
		return line
	}
	return strings.Split(line, c.separator)[c.index]
}
