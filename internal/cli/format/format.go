// Package format turns values into the text that the yurt command prints. Text may come from a guest,
// so tables and JSON let no control code reach the terminal.
package format

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
)

// Duration gives the two largest units: 45s, 4m30s, 2h, 3d4h.
func Duration(d time.Duration) string {
	seconds := max(0, int64(d.Round(time.Second)/time.Second))
	pair := func(large int64, largeUnit string, small int64, smallUnit string) string {
		if small == 0 {
			return fmt.Sprintf("%d%s", large, largeUnit)
		}
		return fmt.Sprintf("%d%s%d%s", large, largeUnit, small, smallUnit)
	}
	switch minutes, hours := seconds/60, seconds/3600; {
	case hours >= 24:
		return pair(hours/24, "d", hours%24, "h")
	case hours > 0:
		return pair(hours, "h", minutes%60, "m")
	case minutes > 0:
		return pair(minutes, "m", seconds%60, "s")
	default:
		return pair(seconds, "s", 0, "")
	}
}

// Bytes gives 512B, 1.5KiB or 64MiB.
func Bytes(n int64) string {
	value, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
}

// MiB is Bytes for a number of MiB.
func MiB(mib int) string { return Bytes(int64(mib) << 20) }

func Size(vcpus, memoryMiB, diskMiB int) string {
	return fmt.Sprintf("%d CPU, %s memory, %s disk", vcpus, MiB(memoryMiB), MiB(diskMiB))
}

// Seconds is Duration for a number of seconds.
func Seconds(s float64) string { return Duration(time.Duration(s * float64(time.Second))) }

// Time gives the local time, to the second.
func Time(t time.Time) string { return t.Local().Format(time.DateTime) }

// OptionalTime is Time for a time that may be missing.
func OptionalTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return Time(t)
}

// Expiry says when an API key expires.
func Expiry(at time.Time) string {
	switch {
	case at.IsZero():
		return "never"
	case time.Now().After(at):
		return Time(at) + " (expired)"
	}
	return Time(at)
}

// Allowed lists the pools or secrets that an API key may use. A nil list allows all.
func Allowed(names []string) string {
	if names == nil {
		return "(all)"
	}
	return cmp.Or(strings.Join(names, ","), "(none)")
}

// Own says which sandboxes an API key sees.
func Own(own bool) string {
	if own {
		return "own"
	}
	return "all"
}

// Destination gives the method, host, port and path of a request that the gateway decided on.
func Destination(d model.Decision) string {
	return strings.TrimSpace(d.Method + " " + audit.Decision{Host: d.Host, Port: d.Port, Path: d.Path}.Destination())
}

// Some lists the first few.
func Some(names []string) string {
	const most = 10
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// OrDash keeps an empty cell from shifting the columns for whoever splits on spaces.
func OrDash(text string) string { return cmp.Or(text, "-") }

// WriteJSON also escapes the control codes above ASCII, which encoding/json lets through.
func WriteJSON(out io.Writer, value any, indent string) error {
	var encoded strings.Builder
	enc := json.NewEncoder(&encoded)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(out, highControls.ReplaceAllStringFunc(encoded.String(), func(control string) string {
		return fmt.Sprintf(`\u%04x`, []rune(control)[0])
	}))
	return err
}

var highControls = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

// WriteTable aligns rows in columns. A cell may hold any text: none of it reaches the terminal as a control code.
func WriteTable(out io.Writer, rows [][]string) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Printable(cell)
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	return w.Flush()
}

// Printable spells out, as Go escapes, whatever a terminal would obey or hide instead of show.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}
