package dev

import (
	"regexp"
	"strings"
)

var shellWord = regexp.MustCompile(`^[A-Za-z0-9_./:@,+-]+$`)

// ShellQuote writes text as one word of a POSIX shell.
func ShellQuote(text string) string {
	if shellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
