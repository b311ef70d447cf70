package fault

import (
	"slices"
	"strings"
)

func Invalidf(format string, args ...any) error { return New(Invalid, format, args...) }

// List joins names for a message, in order and each once.
func List(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}
