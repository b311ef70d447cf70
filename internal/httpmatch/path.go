// Package httpmatch matches a request's host, and reads its method and path in every way that servers do. A network policy
// and a secret's limits both judge requests by it, so that a trick which one refuses cannot pass the other.
package httpmatch

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/ryanuber/go-glob"
)

// Path is a path read twice, since servers disagree on what one means. What allows a path must match the
// strict reading, on which all servers agree. What denies it need only match the loose one.
type Path struct {
	Strict string // needless escapes removed, the others in upper case
	Loose  string // fully decoded, lower case, no parameters or empty segments; ends in "/"
}

// ReadPath refuses an escaped path that some server might resolve to another, such as one with "..", however that is spelled.
func ReadPath(escaped string) (Path, error) {
	if !strings.HasPrefix(escaped, "/") {
		return Path{}, errors.New("the path does not start with a slash")
	}
	decoded, err := url.PathUnescape(escaped)
	if err != nil {
		return Path{}, errors.New("the path has a broken escape")
	}
	if again := unescapeAll(decoded); again != decoded {
		return Path{}, errors.New("the path is escaped twice")
	}
	if strings.ContainsFunc(decoded, func(r rune) bool { return r < ' ' || r == 0x7f || r == '\uFFFD' }) {
		return Path{}, errors.New("the path holds a control character or is not UTF-8")
	}
	loose := []byte{'/'}
	for segment := range strings.FieldsFuncSeq(strings.ToLower(decoded), func(r rune) bool { return r == '/' || r == '\\' }) {
		if end := strings.IndexAny(segment, ";?#"); end >= 0 {
			segment = segment[:end]
		}
		trimmed := strings.TrimRightFunc(segment, func(r rune) bool { return r == '.' || unicode.IsSpace(r) })
		if trimmed == "" && strings.Contains(segment, ".") {
			return Path{}, errors.New("the path has a dot segment")
		}
		if trimmed != "" {
			loose = append(append(loose, trimmed...), '/')
		}
	}
	// A rule has no other way to write a star, since its own means "and so on".
	strict := strings.ReplaceAll(unescape(escaped, isUnreserved), "*", "%2A")
	return Path{Strict: strict, Loose: string(loose)}, nil
}

// NotInGlob holds the characters of paths that no Glob matches. A server may stop reading at
// one of them, and then never see what the pattern requires after its star.
const NotInGlob = `;%\?#`

// Glob reports whether an escaped path matches a decoded pattern, in which "*" is any text, however a server might read it.
func Glob(pattern, escaped string) bool {
	decoded := unescapeAll(escaped)
	if _, err := ReadPath(escaped); err != nil || strings.ContainsAny(decoded, NotInGlob) {
		return false
	}
	// Some servers take %2F for a separator and some do not, so both readings must match.
	return glob.Glob(pattern, decoded) && glob.Glob(pattern, unescape(escaped, func(b byte) bool { return b != '/' }))
}

func isUnreserved(b byte) bool {
	return 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9' || strings.IndexByte("-._~", b) >= 0
}

func unescapeAll(text string) string { return unescape(text, func(byte) bool { return true }) }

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
