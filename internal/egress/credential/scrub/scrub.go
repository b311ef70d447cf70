// Package scrub removes secret values from what a server sends back.
//
// A value is found as it is, in hex, and in base64 at any alignment, wrapped in lines or not. Any
// character of these may be written as a URL, JSON or HTML escape. What is found is overwritten
// with as many bytes, so that lengths, offsets and framing stay true.
package scrub

import (
	"encoding/base64"
	"encoding/hex"
	"math"
	"net/http"
	"slices"
	"strings"
)

// minEncoded is the shortest encoded form worth looking for. Shorter ones turn up everywhere.
const minEncoded = 4

// Scrubber looks for a fixed set of values. It is safe for concurrent use.
type Scrubber struct {
	needles []needle
	// These rule most places out before any needle is tried.
	starts  [256]bool    // the bytes at which a match can begin
	follows [256]byteSet // the bytes that can come after a needle's first
}

type byteSet [4]uint64

func (s *byteSet) add(b byte)      { s[b/64] |= 1 << (b % 64) }
func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }

// New returns a scrubber for values. Empty ones are passed over.
func New(values ...string) *Scrubber {
	s := &Scrubber{}
	for _, value := range values {
		if value == "" {
			continue
		}
		s.add(needle{text: value, mask: '*'})
		for _, n := range encodings(value) {
			if len(n.text) >= minEncoded {
				s.add(n)
			}
		}
	}
	for _, b := range []byte(escapeBytes) {
		s.starts[b] = len(s.needles) > 0
	}
	return s
}

func (s *Scrubber) add(n needle) {
	if slices.Contains(s.needles, n) {
		return
	}
	s.needles = append(s.needles, n)
	s.starts[n.text[0]] = true
	follows := &s.follows[n.text[0]]
	if len(n.text) == 1 {
		*follows = byteSet{math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint64}
		return
	}
	for _, b := range []byte(n.text[1:2] + escapeBytes + "\r\n") {
		follows.add(b)
	}
}

// mayStart reports whether the first two characters of text leave a match possible.
func (s *Scrubber) mayStart(text []byte) bool {
	if len(text) > 1 && !isEscape(text[0]) {
		return s.follows[text[0]].has(text[1])
	}
	readings, cut := read(make([]reading, 0, 3), text)
	for _, r := range readings {
		if len(r.text) > 1 || r.width == len(text) || s.follows[r.text[0]].has(text[r.width]) {
			return true
		}
	}
	return cut
}

// encodings returns a value's encoded forms. Their masks are digits, so the text still decodes.
func encodings(value string) []needle {
	digits := hex.EncodeToString([]byte(value))
	needles := []needle{{text: digits, mask: '0'}, {text: strings.ToUpper(digits), mask: '0'}}
	for offset := range 3 {
		shifted := append(make([]byte, offset), value...)
		// Keep the characters that the value alone decides. Those at its ends hold neighbours' bits.
		first, last := (offset*8+5)/6, len(shifted)*8/6
		for _, alphabet := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			needles = append(needles, needle{text: alphabet.EncodeToString(shifted)[first:last], mask: 'A', wraps: true})
		}
	}
	return needles
}

// mask overwrites in out what it finds in text. It returns where the first match begins that more
// text could still complete or extend, or len(text).
func (s *Scrubber) mask(out, text []byte) (undecided int) {
	undecided = len(text)
	for i, b := range text {
		if !s.starts[b] || !s.mayStart(text[i:]) {
			continue
		}
		for j := range s.needles {
			n := &s.needles[j]
			if b != n.text[0] && !isEscape(b) {
				continue
			}
			length, open := n.match(text[i:])
			for k := range length {
				out[i+k] = n.mask
			}
			if open {
				undecided = min(undecided, i)
			}
		}
	}
	return undecided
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
		// A name has lost its case on the way here.
		lower := strings.ToLower(name)
		if slices.ContainsFunc(s.needles, func(n needle) bool { return strings.Contains(lower, strings.ToLower(n.text)) }) {
			delete(header, name)
			continue
		}
		for i, value := range values {
			values[i] = s.String(value)
		}
	}
}

// reach is the most text that one match can span.
func (s *Scrubber) reach() int64 {
	longest := 0
	for _, n := range s.needles {
		longest = max(longest, len(n.text))
	}
	return int64(longest) * 3 * maxEscape // each byte, and a CR and an LF before it
}
