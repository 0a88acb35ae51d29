package lengths

import (
	"slices"
	"strings"
	"testing"
)

func TestCountsAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"2048\n7\n300\n", "tokens\r\n2048\r\n\r\n7\r\n300", "# of my data\n2048.0\n0\n7.0\n300.0\n", "[\n  2048,\n  7,\n  300\n]",
		"2.048000e+03\r7.000000e+00\r3.000000e+02\r", "\"2048\";\n\"7\";\n\"300\";\n",
		"filename,token_count\na,2048\nb,7\nc,300\n", "[2048, 7, 300]", "sep=,\nMy samples\n\ntokens\n2048\n7\n300\n", ",length\n0,2048\n1,7\n2,300\n", "id\tnum_tokens\tsplit\na\t2048\ttrain\nb\t7\ttrain\nc\t300\ttest\n",
	} {
		if got, err := Parse("f", []byte(text)); err != nil || !slices.Equal(got, []int32{7, 300, 2048}) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	if got, err := Read("300,7"); err != nil || !slices.Equal(got, []int32{7, 300}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBadCounts(t *testing.T) {
	for text, want := range map[string]string{
		"": "f: holds no token count", "tokens\n0\n": "f: holds no token count", "5\nfive\n": "f:2:", "-1\n": "f:1:", "5\n1.5\n": "f:2:",
		"1,024\n": "f:1:", "1.000\n": "f:1:", "5\nNaN\n": "f:2:", "1e99\n": "f:1:",
		"length,count\n128,1000\n": "f:2:", "id,prompt_len\n0,30\n": "f:2:", "[[101,2023],[101]]": "f: holds a list of lists",
		"prompt_tokens,answer_tokens\n5,12\n": "f:2:", "text,tokens\n\"a, b\",12\n": "f:2:", "[1, x]": "f:1:", "a\nb\nc\nd\n5\n": "f:4:", "id,size\n0,12\n": "f:2:",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("tokens\n12\n2048.0\n")
	f.Add(",length\n0,12\n")
	f.Fuzz(func(t *testing.T, text string) {
		counts, err := Parse("f", []byte(text))
		if err == nil && (!slices.IsSorted(counts) || counts[0] < 1 || counts[len(counts)-1] > maxTokens) {
			t.Errorf("%v was accepted", counts)
		}
	})
}
