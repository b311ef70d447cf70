package policy

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// Servers disagree on what a path means, so a path is read twice. An allow rule must match the
// strict reading, on which all servers agree. A deny rule need only match the loose one.
type path struct {
	strict string // needless escapes removed, the others in upper case
	loose  string // fully decoded, lower case, no parameters or empty segments; ends in "/"
}

// NormalPath returns the spelling of an escaped request path that allow rules are matched against.
// It refuses a path that some server might resolve to another, such as one with "..", however that is spelled.
func NormalPath(escaped string) (string, error) {
	p, err := readPath(escaped)
	return p.strict, err
}

func readPath(escaped string) (path, error) {
	if !strings.HasPrefix(escaped, "/") {
		return path{}, errors.New("the path does not start with a slash")
	}
	decoded, err := url.PathUnescape(escaped)
	if err != nil {
		return path{}, errors.New("the path has a broken escape")
	}
	if again := unescape(decoded, func(byte) bool { return true }); again != decoded {
		return path{}, errors.New("the path is escaped twice")
	}
	if strings.ContainsFunc(decoded, func(r rune) bool { return r < ' ' || r == 0x7f || r == '\uFFFD' }) {
		return path{}, errors.New("the path holds a control character or is not UTF-8")
	}
	loose := []byte{'/'}
	for segment := range strings.FieldsFuncSeq(strings.ToLower(decoded), func(r rune) bool { return r == '/' || r == '\\' }) {
		if end := strings.IndexAny(segment, ";?#"); end >= 0 {
			segment = segment[:end]
		}
		trimmed := strings.TrimRight(segment, ". ")
		if trimmed == "" && strings.Contains(segment, ".") {
			return path{}, errors.New("the path has a dot segment")
		}
		if trimmed != "" {
			loose = append(append(loose, trimmed...), '/')
		}
	}
	unreserved := func(b byte) bool { return isAlphanumeric(rune(b)) || strings.IndexByte("-._~", b) >= 0 }
	return path{strict: unescape(escaped, unreserved), loose: string(loose)}, nil
}

// unescape decodes the escapes of wanted bytes, and writes the other escapes in upper case.
func unescape(text string, wanted func(byte) bool) string {
	if !strings.Contains(text, "%") {
		return text
	}
	var out []byte
	for i := 0; i < len(text); i++ {
		if text[i] == '%' && i+2 < len(text) {
			if b, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				if wanted(byte(b)) {
					out = append(out, byte(b))
				} else {
					out = fmt.Appendf(out, "%%%02X", b)
				}
				i += 2
				continue
			}
		}
		out = append(out, text[i])
	}
	return string(out)
}

// pathPattern is one path, or with prefix set every path that starts so. The zero pattern matches all.
type pathPattern struct {
	path
	prefix bool
}

func parsePathPattern(text string) (pathPattern, error) {
	text, prefix := strings.CutSuffix(text, "*")
	if strings.ContainsAny(text, "*?#") || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return pathPattern{}, errors.New("a path is percent-encoded, has no query, and may have one * at its end")
	}
	if !prefix {
		p, err := readPath(text)
		return pathPattern{path: p}, err
	}
	// A prefix may stop inside a segment, as "/.git*" or "/v1.*" do, so it is read with more to follow.
	p, err := readPath(text + "x")
	p.strict, p.loose = strings.TrimSuffix(p.strict, "x"), strings.TrimSuffix(p.loose, "x/")
	return pathPattern{path: p, prefix: true}, err
}

func (p pathPattern) any() bool { return p.strict == "" }

func (p pathPattern) allows(request path) bool {
	return p.any() || request.strict == p.strict || p.prefix && strings.HasPrefix(request.strict, p.strict)
}

func (p pathPattern) denies(request path) bool {
	return p.allows(request) || request.loose == p.loose || p.prefix && strings.HasPrefix(request.loose, p.loose)
}

func (p pathPattern) covers(other pathPattern) bool {
	return p.any() || !other.any() && p.allows(other.path) && (p.prefix || !other.prefix)
}
