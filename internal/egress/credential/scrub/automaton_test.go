package scrub

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The exact matcher takes longer the more of a guess is right, so it must never see a guess.
func TestAPartOfASecretNeverReachesTheExactMatcher(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets, pieces := guessing(t)
		if found := New(secrets[0]).candidates([]byte(strings.Join(pieces, ""))); len(found) > 0 {
			t.Fatalf("%q gave %+v", pieces, found)
		}
	})
}

func TestTheAutomatonMissesNothingThatTheExactMatcherFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`(a|b|%|%41|\\|&|&amp;|\+| |é|\n){1,70}`).Draw(t, "value")
		var text string
		for _, alphabet := range []string{"plain", "hex", "mime", "base64url"} {
			escape := escapes[rapid.SampledFrom([]string{"none", "query", "query x2", "json", `every \u`, "html"}).Draw(t, "escape")]
			text += escape.encode(alphabets[alphabet].encode(rapid.StringMatching(`[a%\\]{0,2}`).Draw(t, "before") + value))
		}
		s, found := New("another value", value), map[int]bool{}
		for _, c := range s.candidates([]byte(text)) {
			found[c.at] = true
		}
		for _, a := range []*automaton{s.plain, s.encoded} {
			for _, track := range a.tracks {
				for i := range len(text) {
					if n := track[len(track)-1]; !found[i] && n.match([]byte(text[i:])) > 0 {
						t.Fatalf("%q is at %d of %q", n.text, i, text)
					}
				}
			}
		}
		if whole, cut := s.String(text), inPieces(s, text, func() int { return 3 }); whole != cut {
			t.Fatalf("cuts changed %q to %q", whole, cut)
		}
	})
}
