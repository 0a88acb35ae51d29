package datasets

import (
	"math"
	"os"
	"path/filepath"
	"testing"
)

func TestAnFP8RowLosesTheCastThatANarrowRowMeasures(t *testing.T) {
	const header = "framework,version,device,op_name,kernel_source,gemm_dtype,m,n,k,latency\n"
	wide := func(narrowMS string) Row {
		path := filepath.Join(t.TempDir(), "gemm_perf.txt")
		text := header + "TRTLLM,1,H100,gemm,x,fp8,4096,32,4096," + narrowMS + "\nTRTLLM,1,H100,gemm,x,fp8,4096,16384,4096,0.5\n" +
			"TRTLLM,1,H100,gemm,x,fp8,4096,64,4096,0.2\n" + // a disturbed narrow row
			"TRTLLM,1,H100,gemm,x,fp8,8192,16384,4096,1\n" // no narrow row has this input
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		rows, _, err := Import([]string{path}, ImportOptions{})
		if err != nil || len(rows) != 1 {
			t.Fatalf("got %v, %v", rows, err)
		}
		return rows[0]
	}
	fast, slow := wide("0.05"), wide("0.08")
	if want := "_scaled_mm(f8[4096,4096], f8[4096,16384]{1,4096}, f32[], f32[], None, None, bf16, True)"; fast.Call.String() != want {
		t.Errorf("got %v, want %s", fast.Call, want)
	}
	if fast.TimeUS < 450 || fast.TimeUS > 470 || math.Abs(fast.TimeUS-slow.TimeUS-30) > 0.2 {
		t.Errorf("of 500 µs, a narrow row of 50 leaves %v, and one of 80 leaves %v", fast.TimeUS, slow.TimeUS)
	}
}
