package prices

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func read(t *testing.T, text string, wanted ...string) ([]Row, []string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "prices.csv")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return Read(path, wanted...)
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	want := []Row{{"H100-SXM-80GB", "H100-SXM-80GB", 2.5, 64}, {"L4", "L4", 0.4, 8}}
	for _, text := range []string{
		"gpu,price,available\nH100,2.5,\nL4,0.4,8\n",
		"gpu,Price ($),available\nH100,$2.50,\nL4,0.40 $,8\n",
		"\ufeffQuotes of May\r\nAvailable;GPU;Price\r\n;NVIDIA H100;2,50\r\n\r\n8;l4;0,4\r\n",
	} {
		if rows, warnings, err := read(t, text); err != nil || len(warnings) > 0 || !reflect.DeepEqual(rows, want) {
			t.Errorf("%q gives %v, %v, %v", text, rows, warnings, err)
		}
	}
	if rows, _, err := read(t, "gpu,price\nTPU v5,1\nH100,2.5\nL4,1\n", "h100"); err != nil || !reflect.DeepEqual(rows, want[:1]) {
		t.Errorf("got %v, %v", rows, err)
	}
}

func TestAGPUThatIsListedManyTimesGetsOneWarning(t *testing.T) {
	if rows, warnings, err := read(t, "gpu,price\nH100,2\nH100,3\nH100,4\n"); err != nil || len(rows) != 3 || len(warnings) != 1 {
		t.Errorf("got %v, %q, %v", rows, warnings, err)
	}
}

func TestBadListsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"gpu,price\nH100,2\nH1000,3\n":     `prices.csv:3: GPU "H1000" is unknown`,
		"gpu,price\nH100,$2\nL4,€1\n":      "another currency",
		"gpu,price\nH100,0\n":              "prices.csv:2: price must be above zero",
		"gpu,price\nH100,\n":               "prices.csv:2: price is empty",
		"gpu,price,available\nH100,2,-1\n": "prices.csv:2: available must be a whole number",
		"gpu,price,availlable\nH100,2,8\n": "did you mean available?",
		"gpu,cost\nH100,2\n":               "the column price is missing",
		"gpu,price\n":                      "has 1 to 1000 rows",
	} {
		if _, _, err := read(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, _, err := read(t, "gpu,price\nH100,2\n", "L4"); err == nil || !strings.Contains(err.Error(), "has no price for L4") {
		t.Errorf("got %v", err)
	}
}

func FuzzPrices(f *testing.F) {
	f.Add("gpu,price,available\nH100,2.5,8\nL4,1e3,\n")
	f.Fuzz(func(t *testing.T, text string) {
		rows, _, err := read(t, text)
		for _, r := range rows {
			if err != nil || !(r.Price > 0 && r.Price <= maxPrice) || r.Available < 0 {
				t.Errorf("got %+v, %v", r, err)
			}
		}
	})
}
