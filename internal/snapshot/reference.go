package snapshot

import "strings"

// ShortReference leaves out the default tag, so that equal references compare equal.
func ShortReference(template string) string {
	return strings.TrimSuffix(template, ":"+DefaultTag)
}
