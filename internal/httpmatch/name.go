package httpmatch

import (
	"errors"
	"strings"
)

// NormalName returns the one spelling of a host name that rules are matched against: lower case, with no final dot.
// It refuses whatever some resolver might read as an address, such as "0x7f.1" or "2130706433".
func NormalName(name string) (string, error) {
	name = strings.TrimSuffix(name, ".")
	if name == "" || len(name) > 253 {
		return "", errors.New("a host name has 1 to 253 characters")
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 {
			return "", errors.New("each part of a host name has 1 to 63 characters")
		}
		if strings.ContainsFunc(label, notInName) {
			return "", errors.New("a host name holds only letters, digits, '-' and '_' (write an international name in its xn-- form)")
		}
		last = strings.ToLower(label)
	}
	if hex, ok := strings.CutPrefix(last, "0x"); ok && strings.Trim(hex, "0123456789abcdef") == "" || strings.Trim(last, "0123456789") == "" {
		return "", errors.New("a host name cannot end in a number; write an address as four decimal numbers")
	}
	return strings.ToLower(name), nil
}

func notInName(r rune) bool { return !isAlphanumeric(r) && r != '-' && r != '_' }

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}
