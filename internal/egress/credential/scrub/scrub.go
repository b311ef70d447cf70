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

// sequel is what comes after a piece of a text.
type sequel int

const (
	// more text may follow, so all that could be the start of a value is held back.
	more sequel = iota
	// end means that no value goes on from here.
	end
)

// stream scrubs a text that arrives in pieces. What it holds back depends on the text
// and on the values' lengths, and never on what the values are.
type stream struct {
	scrubber *Scrubber
	text     []byte // from the first byte that was held back on, as it arrived
	masked   []byte // the same, with what has been found overwritten
	sent     int    // how much of masked has been returned
}

// push takes the next piece and returns what can be sent, which is valid until the next call.
func (s *stream) push(piece []byte, next sequel) []byte {
	s.text = append(s.text[:copy(s.text, s.text[s.sent:])], piece...)
	s.masked = append(s.masked[:copy(s.masked, s.masked[s.sent:])], piece...)
	s.scrubber.mask(s.masked, s.text)

	if s.sent = len(s.text); next == more {
		s.sent = min(s.scrubber.plain.undecided(s.text), s.scrubber.encoded.undecided(s.text))
	}
	return s.masked[:s.sent]
}

// needle is one form of a value.
type needle struct {
	text  string
	mask  byte
	wraps bool // a line break may stand between any two characters
}

// position is how far a match has come.
type position struct {
	needle, text int
	lineBreak    byte // '\r' or '\n', if one was skipped just now
}

// match returns the length of the longest spelling of n that text starts with, or 0.
// It stops at the first difference, so it is only for a place where an automaton has found n.
//
// An escape can also be read literally, as in a password that holds "%41", so every reading is
// followed. No position is visited twice, which keeps that from growing exponentially.
func (n *needle) match(text []byte) (length int) {
	var seen map[position]bool // made at the first fork, which is rare
	todo := append(make([]position, 0, 4), position{})
	for len(todo) > 0 {
		p := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if p.needle == len(n.text) {
			length = max(length, p.text)
			continue
		}
		readings, _ := read(make([]reading, 0, 3), text[p.text:])
		for _, r := range readings {
			next, ok := n.step(p, r)
			if !ok || seen[next] {
				continue
			}
			todo = append(todo, next)
			if seen == nil && len(todo) > 1 {
				seen = map[position]bool{}
			}
			if seen != nil {
				seen[next] = true
			}
		}
	}
	return length
}

func (n *needle) step(p position, r reading) (position, bool) {
	if strings.HasPrefix(n.text[p.needle:], r.text) {
		return position{needle: p.needle + len(r.text), text: p.text + r.width}, true
	}
	breaks := r.text == "\r" && p.lineBreak == 0 || r.text == "\n" && p.lineBreak != '\n'
	return position{p.needle, p.text + r.width, r.text[0]}, breaks && n.wraps && p.needle > 0
}
