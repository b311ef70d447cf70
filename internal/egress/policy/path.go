package policy

import (
	"errors"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// pathPattern is one path, or with prefix set every path that starts so. The zero pattern matches all.
type pathPattern struct {
	httpmatch.Path
	prefix bool
}

func parsePathPattern(text string) (pathPattern, error) {
	text, prefix := strings.CutSuffix(text, "*")
	if strings.ContainsAny(text, "*?#") || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return pathPattern{}, errors.New("a path is percent-encoded, has no query, and may have one * at its end; write any other as %2A")
	}
	if !prefix {
		p, err := httpmatch.ReadPath(text)
		return pathPattern{Path: p}, err
	}
	// A prefix may stop inside a segment, as "/.git*" or "/v1.*" do, so it is read with more to follow.
	p, err := httpmatch.ReadPath(text + "x")
	p.Strict, p.Loose = strings.TrimSuffix(p.Strict, "x"), strings.TrimSuffix(p.Loose, "x/")
	return pathPattern{Path: p, prefix: true}, err
}

func (p pathPattern) any() bool { return p.Strict == "" }

func (p pathPattern) allows(request httpmatch.Path) bool {
	return p.any() || request.Strict == p.Strict || p.prefix && strings.HasPrefix(request.Strict, p.Strict)
}

func (p pathPattern) denies(request httpmatch.Path) bool {
	return p.allows(request) || request.Loose == p.Loose || p.prefix && strings.HasPrefix(request.Loose, p.Loose)
}

func (p pathPattern) covers(other pathPattern) bool {
	return p.any() || !other.any() && p.allows(other.Path) && (p.prefix || !other.prefix)
}
