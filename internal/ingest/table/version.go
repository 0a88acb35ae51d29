package table

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// Steps tables, logs and lists of configurations share their columns, and so a version.
// People write them too, so a row that states none is of version 1.
const (
	VersionColumn = "table_version"
	Version       = 2
)

// FirstOptions returns the columns that describe a step in version 1, in the order of a log.
func FirstOptions() []string {
	return strings.Fields(`model gpu task batch seq image precision attention optimizer optimizer_impl ac ac_modules transformers
		torch kv_cache clip_grad channels_last accumulate lora lora_modules ema mesh schedule gpus_per_node network_gbps reduce_dtype`)
}

// RowVersion returns the cell that states the version of a row with these options. A reader of
// version 1 would pass over a later option and take the row for another step, so only a row
// that sets none is of that version.
func RowVersion(options []string, value func(option string) string) string {
	first := FirstOptions()
	for _, option := range options {
		if !slices.Contains(first, option) && value(option) != "" {
			return strconv.Itoa(Version)
		}
	}
	return "1"
}

// CheckVersion refuses a table that has a row of a version after newest.
func (t *Table) CheckVersion(newest int) error {
	for _, row := range t.Rows {
		if !row.Filled(VersionColumn) {
			continue
		}
		if version := row.Int(VersionColumn, 1, math.MaxInt32); version > newest {
			return row.Errorf("table version %d is newer than this stepcast's %d; upgrade stepcast", version, newest)
		}
		if err := row.Err(); err != nil {
			return err
		}
	}
	return nil
}
