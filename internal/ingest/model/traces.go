package model

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pytorch"
)

// cachedTrace returns the graph that an earlier run traced, or nil, and the path where it belongs.
// A graph is good for as long as this program and the Python's packages stay the same.
func cachedTrace(python string, request pytorch.Request) (*graph.Graph, string) {
	folder, err := os.UserCacheDir()
	if err != nil {
		return nil, ""
	}
	request.Model = "" // the same config under another name is the same step
	key := sha256.New()
	if json.NewEncoder(key).Encode([]any{request, os.Getenv("PYTHONPATH"), installation(python)}) != nil {
		return nil, ""
	}
	path := filepath.Join(folder, "stepcast", "traces", fmt.Sprintf("%x.graph", key.Sum(nil)[:16]))
	g, err := graph.Load(path)
	if err != nil { // a damaged file is traced again
		return nil, path
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // at worst it is pruned early
	return g, path
}

// installation lists this program, the interpreter and its folders of packages, with when each
// last changed. Installing or upgrading a package changes its folder.
func installation(python string) (stamps []string) {
	self, _ := os.Executable()              // without it, the others still tell most changes
	interpreter, _ := exec.LookPath(python) // starting it will report a bad name
	home := filepath.Dir(filepath.Dir(interpreter))
	paths := []string{self, interpreter}
	for _, pattern := range []string{"lib/python*/*-packages", "local/lib/python*/*-packages", "Lib/site-packages"} {
		found, _ := filepath.Glob(filepath.Join(home, pattern))
		paths = append(paths, found...)
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			stamps = append(stamps, fmt.Sprint(path, info.Size(), info.ModTime().UnixNano()))
		}
	}
	return stamps
}

func keepTrace(g *graph.Graph, path string) error {
	if path == "" {
		return errors.New("there is no cache folder")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	defer prune(filepath.Dir(path), maxCacheBytes, time.Now().Add(-maxCacheAge))
	return g.Save(path, true)
}

// Limits on the cache. Each upgrade of this program or of a Python package leaves all its traces unused.
const (
	maxCacheBytes = 256 << 20
	maxCacheAge   = 30 * 24 * time.Hour
)

// prune removes the traces that were last used before oldest, and the least recent ones
// beyond limitBytes. The latest stays. A file that can't be removed is tried again next time.
func prune(folder string, limitBytes int64, oldest time.Time) {
	entries, _ := os.ReadDir(folder)
	var traces []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == ".graph" {
			traces = append(traces, info)
		}
	}
	slices.SortFunc(traces, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var bytes int64
	for i, info := range traces {
		if bytes += info.Size(); i > 0 && (bytes > limitBytes || info.ModTime().Before(oldest)) {
			_ = os.Remove(filepath.Join(folder, info.Name()))
		}
	}
}
