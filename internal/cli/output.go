package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// jsonFlag adds --json, which every verb that lists or shows takes.
func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

func (a *App) printJSON(value any) error {
	return a.encodeJSON(value, "  ")
}

// encodeJSON also escapes the control codes above ASCII, which encoding/json lets through.
func (a *App) encodeJSON(value any, indent string) error {
	var encoded strings.Builder
	enc := json.NewEncoder(&encoded)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(a.Out, highControls.ReplaceAllStringFunc(encoded.String(), func(control string) string {
		return fmt.Sprintf(`\u%04x`, []rune(control)[0])
	}))
	return err
}

var highControls = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

// show prints value as JSON, or rows for people.
func (a *App) show(asJSON bool, value any, rows [][]string) error {
	if asJSON {
		return a.printJSON(value)
	}
	return a.printTable(rows)
}

var errJSONOrQuiet = usagef("give --json or --quiet, not both")

// onlyIDs cuts a table down to its first column, without the heading.
func onlyIDs(table [][]string) (rows [][]string) {
	for _, row := range table[1:] {
		rows = append(rows, row[:1])
	}
	return rows
}

// printTable aligns rows in columns. A cell may hold any text: none of it reaches the terminal as a control code.
func (a *App) printTable(rows [][]string) error {
	w := tabwriter.NewWriter(a.Out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	return w.Flush()
}

// printable spells out, as Go escapes, whatever a terminal would obey or hide instead of show.
func printable(text string) string {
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

// terminal returns the descriptor of a stream that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	fd = int(file.Fd())
	return fd, term.IsTerminal(fd)
}

func formatTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// orDash keeps an empty cell from shifting the columns for whoever splits on spaces.
func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
