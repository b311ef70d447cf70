// Package scrub removes secret values from what a server sends back.
//
// A value is found as it is, and in hex or in base64 at any alignment, wrapped in lines or not. Any
// character of these may be written as a URL, JSON or HTML escape. What is found is overwritten
// with as many bytes, so that lengths, offsets and framing stay true.
//
// A guest may have a server repeat its guesses at a value. So neither the places where a reply is
// cut nor the work of searching it depend on how much of a guess is right.
package scrub

import (
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
)

// minEncoded is the shortest encoded form worth looking for. Shorter ones turn up everywhere.
const minEncoded = 4

// Scrubber looks for a fixed set of values. It is safe for concurrent use.
type Scrubber struct{ plain, encoded *automaton }

// New returns a scrubber for values. Empty ones are passed over.
func New(values ...string) *Scrubber {
	var plain, encoded [][]needle
	letters := plainText
	for i, value := range values {
		if value == "" || slices.Contains(values[:i], value) {
			continue
		}
		if slices.ContainsFunc([]byte(value), func(b byte) bool { return !plainText.spells[b] }) {
			letters = anyText // the value is still found, though lines are then held back
		}
		plain = append(plain, []needle{{text: value, mask: '*'}})
		for _, track := range encodings(value) {
			if len(track[0].text) >= minEncoded {
				encoded = append(encoded, track)
			}
		}
	}
	return &Scrubber{newAutomaton(letters, plain), newAutomaton(base64Text, encoded)}
}

// encodings returns a value's encoded forms, each in two spellings. Their masks are digits, so the text still decodes.
func encodings(value string) [][]needle {
	digits := hex.EncodeToString([]byte(value))
	tracks := [][]needle{{{text: digits, mask: '0', wraps: true}, {text: strings.ToUpper(digits), mask: '0', wraps: true}}}
	for offset := range 3 {
		shifted := append(make([]byte, offset), value...)
		// Keep the characters that the value alone decides. Those at its ends hold neighbours' bits.
		first, last := (offset*8+5)/6, len(shifted)*8/6
		var track []needle
		for _, alphabet := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			track = append(track, needle{text: alphabet.EncodeToString(shifted)[first:last], mask: 'A', wraps: true})
		}
		tracks = append(tracks, track)
	}
	return tracks
}

// candidate is a place where a whole needle of a track seems to begin.
type candidate struct {
	at    int
	track []needle
}

func (s *Scrubber) candidates(text []byte) (all []candidate) {
	add := func(at int, track []needle) { all = append(all, candidate{at, track}) }
	s.plain.find(text, add)
	s.encoded.find(text, add)
	// Where matches overlap, their order decides the mask. It must not depend on how the text was cut.
	slices.SortStableFunc(all, func(a, b candidate) int { return a.at - b.at })
	return all
}

// mask overwrites in out what it finds in text.
func (s *Scrubber) mask(out, text []byte) {
	for _, c := range s.candidates(text) {
		for _, n := range c.track {
			for k := range n.match(text[c.at:]) {
				out[c.at+k] = n.mask
			}
		}
	}
}

// String scrubs a whole text.
func (s *Scrubber) String(text string) string {
	out := []byte(text)
	s.mask(out, []byte(text))
	return string(out)
}

// header scrubs values in place, and drops a field whose name holds a value.
func (s *Scrubber) header(header http.Header) {
	for name, values := range header {
		// A name has lost its case on the way here, so any candidate counts.
		if len(s.candidates([]byte(name))) > 0 {
			delete(header, name)
			continue
		}
		for i, value := range values {
			values[i] = s.String(value)
		}
	}
}

// reach is the most text that one match can span.
func (s *Scrubber) reach() int64 { return int64(reachOf(max(s.plain.longest, s.encoded.longest))) }
