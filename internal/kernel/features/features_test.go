package features

import (
	"flag"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func parse(t *testing.T, text string) graph.Call {
	t.Helper()
	c, err := graph.ParseCall(text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func describe(t *testing.T, text, torch string) Kernel {
	t.Helper()
	k, err := DescribeFor(parse(t, text), torch)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestArithmeticOnNumbersRunsOnTheHost(t *testing.T) {
	c, err := graph.ParseCall(`div.Tensor_mode(512, 256, rounding_mode="trunc")`)
	if err != nil {
		t.Fatal(err)
	}
	for _, host := range []bool{true, false} {
		c.Results = []graph.Tensor{{DType: graph.Int64, Host: host}}
		if k, err := Describe(c); (err == nil) != host || k.Launches != 0 {
			t.Errorf("with a result on the host %t: %d launches, %v", host, k.Launches, err)
		}
	}
}

func TestFamilyLaunchesAndBytes(t *testing.T) {
	for _, c := range []struct {
		call, torch string
		family      Family
		launches    int
		bytes       float64
	}{
		{"view(f32[4,4], [16])", "", None, 0, 0},
		{"add.Tensor(host:f32[], 1)", "", None, 0, 0},
		{"mul.Tensor(f32[0,4], 2.0)", "", None, 0, 0},
		{"add.Tensor(f16[8,4], f16[8,4])", "", Elementwise, 1, 3 * 64},
		{"mul.Tensor(f16[8,4]{1,8}, f16[8,4]{1,8})", "", Elementwise, 1, 3 * 64}, // permuted alike
		{"mul.Tensor(f16[8,4], host:f64[])", "", Elementwise, 1, 2 * 64},
		{"mul.Tensor(f16[8,4], f32[])", "", ElementwiseStrided, 1, 2*64 + 4}, // a device scalar is broadcast
		{"mul.Tensor(f16[4], f16[8,4])", "", ElementwiseStrided, 1, 2*64 + 8},
		{"add.Tensor(f16[8,4], f16[8,4]{1,8})", "", ElementwiseStrided, 1, 3 * 64},
		{"neg(f16[8,4]{8,1})", "", ElementwiseStrided, 1, 2 * 64},
		{"add.Tensor(f16[8,4], f32[8,4])", "", Cast, 1, 64 + 2*128},
		{"add_.Tensor(f16[8,4], f32[8,4])", "", Cast, 1, 2*64 + 128},
		{"gt.Scalar(f32[8,4], 0.5)", "", Elementwise, 1, 128 + 32},
		{"mul.Tensor(i64[8], 0.5)", "", Cast, 1, 64 + 32},
		{"where.self(bool[8], f16[8], f16[8])", "", Elementwise, 1, 8 + 3*16},
		{"relu_(f32[2048,1024,1024])", "", Elementwise, 4, 1 << 34}, // 32-bit offsets
		{"_to_copy(f32[8,4], dtype=f16)", "", Elementwise, 1, 192},
		{"_to_copy(f32[8,4], dtype=f16)", "2.5", Cast, 1, 192},
		{"_to_copy(f16[8,4], dtype=f32)", "", Cast, 1, 192},
		{"clone(f16[8,4]{1,8})", "", Elementwise, 1, 128},
		{"clone(f16[8,4]{1,8}, memory_format=contiguous_format)", "", ElementwiseStrided, 1, 128},
		{"copy_(f32[8], host:f32[8])", "", HostCopy, 1, 32},
		{"masked_fill.Scalar(f32[8], bool[8], 0)", "", Elementwise, 2, 64 + 72},
		{"zeros([8,4], dtype=f16)", "", Elementwise, 1, 64},
		{"arange.start_step(2, 12, 3)", "", Elementwise, 1, 32},
		{"cat([f16[8,4],f16[8,2]], 1)", "", Cat, 1, 192},
		{"cat([f16[8,4],f16[0]], 1)", "", Elementwise, 1, 128},
		{"slice_backward(f16[8,2], [8,4], 1, 0, 2, 1)", "", ElementwiseStrided, 2, 64 + 64},
		{"constant_pad_nd(f16[8,3], [0,1])", "", ElementwiseStrided, 2, 64 + 96},
		{"native_dropout(f16[8,4], 0.1, True)", "", Dropout, 1, 160},
		{"mean.dim(f32[8,4], [-1], True)", "", Reduction, 1, 160},
		{"_softmax(f16[8,2048], -1, True)", "", Softmax, 1, 8 * 2048 * 6},
		{"_softmax(f32[8,2048], -1, False)", "2.5", SoftmaxWide, 1, 8 * 2048 * 8},
		{"_softmax_backward_data(f32[8,4], f32[8,4], -1, f32)", "", SoftmaxBackward, 2, 6 * 128},
		{"_log_softmax_backward_data(f32[8,4], f32[8,4], -1, f32)", "", SoftmaxBackward, 1, 3 * 128},
		{"native_layer_norm(f32[8,4], [4], f32[4], f32[4], 1e-05)", "", LayerNorm, 1, 256},
		{"native_layer_norm(f32[8,5], [5], f32[5], f32[5], 1e-05)", "", LayerNorm, 2, 3 * 160},
		{"native_layer_norm_backward(f32[8,4], f32[8,4], [4], f32[8,1], f32[8,1], None, None, [True,False,False])", "", LayerNormBackward, 1, 384},
		{"embedding(f16[100,8], i64[2,3])", "", Gather, 1, 2*96 + 48},
		{"index.Tensor(f32[4,5,6], [None,i64[3]])", "", Gather, 1, 2*288 + 24},
		{"mm(bf16[4,8], bf16[8,16]{1,8})", "", GEMM, 1, 448},
		{"mm(f16[4,8], f16[8,17]{1,8})", "", GEMMUnaligned, 1, 64 + 272 + 136},
		{"mm(f32[4,8], f32[8,16])@tf32", "", GEMMTF32, 1, 896},
		{"addmm(f32[16], f32[4,8], f32[8,16])", "", GEMMFP32, 1, 896},
		{"baddbmm(f16[2,8,8], f16[2,8,8], f16[2,8,8])", "", BMM, 2, 6 * 256},
		{"baddbmm(f16[2,8,8], f16[2,8,8], f16[2,8,8], beta=0)", "", BMM, 1, 3 * 256},
		{"_scaled_dot_product_efficient_attention(f32[1,2,4,8], f32[1,2,4,8], f32[1,2,4,8], None, True)", "", FP32Attention, 1, 1024},
		{"convolution(f32[1,4,5,5], f32[4,1,3,3], f32[4], [1], [1], [1], False, [0], 4)", "", Depthwise, 1, 944},
		{"_foreach_mul_.Scalar([f32[65536],f32[8]], 0.5)", "", Foreach, 1, 8 * 65544},
		{"_foreach_lerp_.Scalar([f32[641,65536]], [f32[641,65536]], 0.1)", "", Foreach, 3, 12 * 641 * 65536},
		{"_foreach_sqrt([" + strings.Repeat("f32[2],", 64) + "f32[2]])", "", Foreach, 2, 65 * 16},
		{"_fused_adamw_([f32[8]], [f32[8]], [f32[8]], [f32[8]], [], [f32[]])", "", Foreach, 1, 7 * 32},
		{"my::op(f32[8], f32[2])", "", Unknown, 1, 72},
	} {
		k := describe(t, c.call, c.torch)
		if k.Family != c.family || k.Launches != c.launches || k.Bytes != c.bytes || k.Unknown != (c.family == Unknown) {
			t.Errorf("%.90s: got %s, %d launches, %g bytes; want %s, %d, %g", c.call, k.Family, k.Launches, k.Bytes, c.family, c.launches, c.bytes)
		}
	}
}

func TestOutputTakesTheFirstInputsLayout(t *testing.T) {
	// The strides are those that PyTorch gives a + b.
	for call, want := range map[string][]int{
		"add(f32[2,3,4,5]{60,5,15,1}, f32[1,1,4,5])": {60, 5, 15, 1},
		"add(f32[2,3,4,5], f32[2,3,4,5]{60,5,15,1})": {60, 20, 5, 1},
		"add(f32[3,1,1], f32[2,3,4,5]{60,1,15,3})":   {60, 1, 15, 3},
		"add(f32[4,5]{1,8}, f32[4,5])":               {1, 4},
	} {
		var d description
		if got := d.like(graph.Float32, parse(t, call).Tensors()...).Strides; !slices.Equal(got, want) {
			t.Errorf("%s: strides %v, want %v", call, got, want)
		}
	}
}

func TestModelFLOPs(t *testing.T) {
	const q, kv = "f16[2,4,16,8]", "f16[2,1,16,8]"
	for call, want := range map[string]float64{
		"addmm(f32[5], f32[3,4], f32[4,5])":                                                                                    120,
		"bmm(f32[2,3,4], f32[2,4,5])":                                                                                          240,
		"_grouped_mm(bf16[32,8], bf16[4,8,16], i32[4])":                                                                        2 * 32 * 8 * 16,
		"convolution(f32[2,4,9,9], f32[6,2,3,3], None, [2], [1], [1], False, [0], 2)":                                          2 * (2 * 6 * 25) * 18,
		"convolution(f32[1,4,5,5], f32[4,3,2,2], None, [2], [0], [1], True, [0], 1)":                                           2 * 25 * 48,
		"convolution_backward(f32[2,6,5,5], f32[2,4,9,9], f32[6,2,3,3], [6], [2], [1], [1], False, [0], 2, [False,True,True])": 2 * 300 * 18,
		"_scaled_dot_product_flash_attention(" + q + "," + kv + "," + kv + ", 0.0, True)":                                      4 * 8 * 256 * 8,
		"_scaled_dot_product_flash_attention_backward(" + q + "," + q + "," + kv + "," + kv + ")":                              8 * 8 * 256 * 8,
		"mul.Tensor(f32[9], f32[9])":                                                                                           0,
		"mm(f32[3,4], f32[5,6])":                                                                                               0,
	} {
		if got := ModelFLOPs(parse(t, call)); got != want {
			t.Errorf("%s: %g FLOPs, want %g", call, got, want)
		}
	}
}

func TestKeyFollowsTheDeviceWork(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"mul.Scalar(f32[8,4], 0.5)", "mul_.Tensor(f32[32], 3.0)", true},
		{"_to_copy(f16[8], dtype=f32)", "_to_copy(f16[2,4], dtype=f32)", true},
		{"clone(f32[8])", "copy_(f32[8], f32[8])", true},
		{"mul.Scalar(f32[8], 2)", "add.Scalar(f32[8], 2)", false},
		{"pow.Tensor_Scalar(f32[8], 2)", "pow.Tensor_Scalar(f32[8], 2.7)", false},
		{"mm(f16[8,8], f16[8,8])", "mm(f16[8,8], f16[8,8]{1,8})", false},
		{"mm(f16[8,8], f16[8,8])", "mm(bf16[8,8], bf16[8,8])", false},
	} {
		if a, b := describe(t, c.a, "").Key(), describe(t, c.b, "").Key(); (a == b) != c.same {
			t.Errorf("%s and %s: keys %q and %q", c.a, c.b, a, b)
		}
	}
}

func TestMalformedCallsAreErrors(t *testing.T) {
	for call, want := range map[string]string{
		"mm(f32[3,4], f32[5,6])":                  "can't be multiplied",
		"mm(f32[3,4])":                            "argument 2 must be a tensor",
		"add.Tensor(f32[3], f32[4])":              "doesn't broadcast",
		"sum.dim_IntList(f32[3], [2])":            "dimension 2 is out of range",
		"zeros([-1])":                             "malformed",
		"cat(3)":                                  "list of tensors",
		"arange.start_step(0, 9, 0)":              "elements",
		"convolution(f32[1,4,5,5], f32[4,3,2,2])": "don't match",
	} {
		if _, err := Describe(parse(t, call)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error %v lacks %q", call, err, want)
		}
	}
}

func anyArg() *rapid.Generator[graph.Arg] {
	size := rapid.SampledFrom([]int{4, 4, 4, 4, 4, 1, 1, 0, 2, 3000})
	integer := rapid.SampledFrom([]int{0, 1, 1, 2, -1, 4, -7, math.MaxInt, math.MinInt})
	tensor := rapid.Custom(func(t *rapid.T) graph.Arg {
		dtype := rapid.SampledFrom([]graph.DType{graph.Float32, graph.Float16, graph.Int64, graph.Bool}).Draw(t, "dtype")
		x := graph.Dense(dtype, rapid.SliceOfN(size, 0, 5).Draw(t, "shape")...)
		if rapid.Bool().Draw(t, "reversed") {
			slices.Reverse(x.Strides)
		}
		return graph.TensorArg(x)
	})
	return rapid.OneOf(tensor, tensor, tensor, rapid.Just(graph.Arg{}), rapid.Map(integer, graph.IntArg),
		rapid.Map(rapid.SampledFrom([]float64{0.5, math.NaN(), math.Inf(1)}), graph.FloatArg),
		rapid.Map(rapid.SliceOfN(integer, 0, 4), func(v []int) graph.Arg { return graph.IntsArg(v...) }),
		rapid.Map(rapid.SliceOfN(tensor, 0, 3), func(v []graph.Arg) graph.Arg { return graph.ListArg(v...) }))
}

// Whatever the arguments, every operator gives an error or a sound description.
func TestAnyCallIsRefusedOrSound(t *testing.T) {
	h100, _ := gpu.Lookup("H100")
	names := []string{"_foreach_add_", "_foreach_zero_", "add_", "other"}
	for _, known := range []table{products(), operators()} {
		for name := range known {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	lengths := map[Family][2]int{}
	rapid.Check(t, func(t *rapid.T) {
		for _, args := range rapid.SliceOfN(rapid.SliceOfN(anyArg(), 0, 9), 10, 10).Draw(t, "args") {
			for _, name := range names {
				c := graph.Call{Name: name, Args: args}
				k, err := Describe(c)
				if err != nil {
					continue
				}
				vector := k.Vector(h100)
				if slices.ContainsFunc(append(vector, k.Bytes, k.FLOPs), func(v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) }) ||
					k.Bytes < 0 || k.FLOPs < 0 || (k.Launches > 0) == (k.Family == None) || !slices.Contains(Families(), k.Family) {
					t.Fatalf("%s: %+v, vector %v", c, k, vector)
				}
				got := [2]int{len(vector), len(k.Sizes())}
				if want, seen := lengths[k.Family]; seen && want != got {
					t.Fatalf("%s: %v features and sizes, but others of %s have %v", c, got, k.Family, want)
				}
				lengths[k.Family] = got
			}
		}
	})
}
