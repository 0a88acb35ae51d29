package allocator

import (
	"compress/gzip"
	"encoding/csv"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepcast/stepcast/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.RunSeeded(m) }

const mib = 1 << 20

// rows returns those of a gzipped table after its header, or none if there is no such file.
func rows(t *testing.T, name string) [][]string {
	f, err := os.Open(testenv.Data(t, "allocator", name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	defer func() { _ = f.Close() }()
	text, err := gzip.NewReader(f)
	if err != nil {
		t.Fatal(err)
	}
	all, err := csv.NewReader(text).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return all[1:]
}

func number(t *testing.T, cell string) int64 {
	n, err := strconv.ParseInt(cell, 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// restore gives a the blocks that a history starts with, and returns those in use by address.
func restore(t *testing.T, a *Allocator, start [][]string) map[int64]Block {
	live, last, segment := map[int64]Block{}, Block(0), ""
	for _, row := range start {
		if row[0] != segment {
			last, segment = 0, row[0]
		}
		pool := a.poolOf(map[string]int64{"small": 1, "large": 2 * mib}[row[1]], 0)
		b := a.newBlock(block{address: number(t, row[3]), bytes: number(t, row[4]), prev: last, pool: pool})
		if last != 0 {
			a.blocks[last].next = b
		}
		if a.reserve(a.blocks[b].bytes); row[5] == "0" {
			a.list(b)
		} else {
			a.blocks[b].state, live[a.blocks[b].address] = inUse, b
			a.AllocatedBytes += a.blocks[b].bytes
		}
		last = b
	}
	return live
}

func TestRealHistories(t *testing.T) {
	for name, want := range map[string]struct{ allocated, reserved int64 }{
		"opt-from-empty": {1790894592, 1897922560}, "lm-forward-growing": {764083200, 937426944},
		"lm-train-128": {7026606592, 7235174400}, "lm-train-256": {9113374720, 9265217536},
		"lm-train-1024": {24213918720, 25178406912}, "lm-infer-1024": {2879401984, 3204448256},
		"lm-backward": {13927832064, 14180941824}, "lm-large-blocks": {23281500672, 23842521088},
	} {
		t.Run(name, func(t *testing.T) {
			var segment, segmentBytes int64
			a := &Allocator{CapacityBytes: Unlimited, Place: func(bytes int64) int64 {
				if bytes != segmentBytes {
					t.Fatalf("it reserves %d bytes where PyTorch reserves %d", bytes, segmentBytes)
				}
				segmentBytes = 0
				return segment
			}}
			live, peak := restore(t, a, rows(t, name+".start.csv.gz")), int64(0)
			for i, row := range rows(t, name+".csv.gz") {
				switch address, bytes := number(t, row[1]), number(t, row[2]); row[0] {
				case "segment_alloc":
					segment, segmentBytes = address, bytes
				case "alloc":
					live[address] = a.Allocate(bytes, 0)
					if got := a.Address(live[address]); got != address {
						t.Fatalf("event %d: the block is at %d, and PyTorch's at %d", i, got, address)
					}
					peak = max(peak, a.AllocatedBytes)
				case "free_completed":
					a.Free(live[address])
				}
			}
			if peak != want.allocated || a.PeakReservedBytes != want.reserved {
				t.Errorf("at most %d bytes are allocated and %d reserved, want %+v", peak, a.PeakReservedBytes, want)
			}
		})
	}
}

func TestWhatAFailedRequestReleases(t *testing.T) {
	for _, c := range []struct {
		name       string
		expandable bool
		pinned     bool // a small tensor stays in the freed block's place
		stream     int  // of the last request
		met        bool
	}{
		{"a free segment goes back", false, false, 0, true},
		{"also for another stream", false, false, 1, true},
		{"a segment that is partly in use can't", false, true, 0, false},
		{"its free pages can", true, true, 1, true},
	} {
		a := &Allocator{CapacityBytes: 700 * mib, Expandable: c.expandable}
		a.Free(a.Allocate(400*mib, 0))
		if c.pinned {
			a.Allocate(2*mib, 0)
		}
		if met := a.Allocate(500*mib, c.stream) != 0; met != c.met {
			t.Errorf("%s: the request is met: %v, with %d MiB reserved", c.name, met, a.ReservedBytes/mib)
		}
	}
}

func TestStreamsDoNotShareBlocks(t *testing.T) {
	for stream, want := range []int64{100 * mib, 200 * mib} {
		a := &Allocator{CapacityBytes: Unlimited}
		a.Free(a.Allocate(100*mib, 0))
		if a.Allocate(100*mib, stream); a.ReservedBytes != want {
			t.Errorf("a request on stream %d leaves %d MiB reserved, want %d", stream, a.ReservedBytes/mib, want/mib)
		}
	}
}

// checkInvariants holds a to what the asserts of PyTorch's source demand. released says
// that it has just released its cache, and failed to grow.
func checkInvariants(t *rapid.T, a *Allocator, released bool) {
	var allocated, reserved int64
	var listed, unused int
	for i := range a.pools {
		var before block
		for _, id := range a.listed(&a.pools[i], nil) {
			b := a.blocks[id]
			if b.state != free || b.pool != int32(i) || b.bytes < before.bytes || b.bytes == before.bytes && b.address <= before.address ||
				b.bytes > before.bytes && a.atLeast(&a.pools[i], before.bytes+1) != id || a.blocks[b.higher].lower != id {
				t.Fatalf("pool %d lists %+v after %+v", i, b, before)
			}
			listed, before = listed+1, b
		}
	}
	for i, b := range a.blocks {
		if b.bytes == 0 {
			continue
		}
		if next := a.blocks[b.next]; b.next != 0 &&
			(next.prev != Block(i) || next.address != b.address+b.bytes || next.pool != b.pool || next.state == b.state && b.state != inUse) {
			t.Fatalf("%+v is followed by %+v", b, next)
		}
		page := pageBytes(b.pool)
		switch b.state {
		case inUse:
			allocated, reserved = allocated+b.bytes, reserved+b.bytes
		case free:
			unused, reserved = unused+1, reserved+b.bytes
			if released && !a.Expandable && b.prev == 0 && b.next == 0 {
				t.Fatalf("it gave up with the free segment %+v", b)
			}
		case unmapped:
			if b.address%page != 0 || b.next != 0 && b.bytes%page != 0 {
				t.Fatalf("%+v is no whole pages", b)
			}
		}
	}
	if allocated != a.AllocatedBytes || reserved != a.ReservedBytes || reserved > a.CapacityBytes || listed != unused {
		t.Fatalf("the blocks add up to %d of %d bytes with %d free ones; it counts %d of %d with %d", allocated, reserved, unused, a.AllocatedBytes, a.ReservedBytes, listed)
	}
}

func TestInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := &Allocator{CapacityBytes: rapid.Int64Range(30, 600).Draw(t, "capacity") * mib, Expandable: rapid.Bool().Draw(t, "expandable")}
		var live []Block
		for range 150 {
			if i := rapid.IntRange(0, 2*len(live)).Draw(t, "free"); i < len(live) {
				a.Free(live[i])
				live = append(live[:i], live[i+1:]...)
				checkInvariants(t, a, false)
				continue
			}
			bytes := rapid.Int64Range(1, 1000).Draw(t, "size") << rapid.SampledFrom([]int{0, 10, 14, 17}).Draw(t, "scale")
			stream := rapid.IntRange(0, 2).Draw(t, "stream")
			b := a.Allocate(bytes, stream)
			checkInvariants(t, a, b == 0)
			if b == 0 {
				// With pages, only the ends of the blocks in use are lost.
				if lost := a.CapacityBytes - a.AllocatedBytes - bytes; a.Expandable && lost > int64(2*len(live)+1)*largeSegmentBytes {
					t.Fatalf("it gave up on %d bytes with %d to spare", bytes, lost)
				}
				continue
			}
			slack := int64(0)
			if !a.Expandable && bytes > smallBytes {
				slack = smallBytes
			}
			if it := a.blocks[b]; it.bytes < bytes || it.bytes > Rounded(bytes)+slack || it.pool != a.poolOf(Rounded(bytes), stream) {
				t.Fatalf("a request of %d bytes on stream %d got %+v", bytes, stream, it)
			}
			live = append(live, b)
		}
		for _, b := range live {
			a.Free(b)
		}
		if a.releaseCached(); a.ReservedBytes != 0 || a.AllocatedBytes != 0 {
			t.Fatalf("with nothing in use, %d bytes stay reserved", a.ReservedBytes)
		}
	})
}
