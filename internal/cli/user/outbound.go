package user

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

// outboundRows tells what a rewind could not take back, and what it cannot know.
func outboundRows(o model.Outbound) (rows [][]string) {
	say := func(format string, args ...any) { rows = append(rows, nil, []string{fmt.Sprintf(format, args...)}) }
	listed := len(o.Latest)
	switch {
	case o.Count == 0 && !o.Incomplete && len(o.Open) == 0:
		return [][]string{{"No outbound requests were made since."}}
	case o.Count == 1:
		say("1 outbound request was made since, and cannot be taken back:")
	case o.Count > 1:
		say("%d outbound requests were made since, and cannot be taken back:", o.Count)
	}
	if listed < o.Count {
		rows = append(rows, hostRows(o)...)
		if listed > 0 {
			say("The last %d whose details were kept:", listed)
		}
	}
	if listed > 0 {
		rows = append(rows, []string{"TIME", "PROTOCOL", "DESTINATION", "SECRET"})
	}
	for _, d := range o.Latest {
		rows = append(rows, []string{format.Time(d.Time), format.OrDash(d.Protocol), format.OrDash(format.Destination(d)), format.OrDash(strings.Join(d.Secrets, ","))})
	}
	if len(o.Open) > 0 {
		say("Connections to %s were open at the snapshot. What they carried since is not counted.", strings.Join(o.Open, ", "))
	}
	if o.Incomplete {
		say("Some outbound requests may not be counted: a node or its log was lost, or an older yurt did the counting.")
	}
	return rows
}

// hostRows lists the busiest host first.
func hostRows(o model.Outbound) [][]string {
	rows, unnamed := [][]string{{"REQUESTS", "HOST"}}, o.Count
	for _, host := range slices.SortedFunc(maps.Keys(o.Hosts), func(a, b string) int { return cmp.Or(o.Hosts[b]-o.Hosts[a], strings.Compare(a, b)) }) {
		rows, unnamed = append(rows, []string{strconv.Itoa(o.Hosts[host]), host}), unnamed-o.Hosts[host]
	}
	if unnamed > 0 {
		rows = append(rows, []string{strconv.Itoa(unnamed), "(hosts whose names were not kept)"})
	}
	return rows
}
