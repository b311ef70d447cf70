package scrub

import (
	"bytes"
	"slices"
)

// sequel is what comes after a piece of a text.
type sequel int

const (
	// more text is on its way, so all that could be the start of a value is held back.
	more sequel = iota
	// pause means that the server may wait now, so a line that has ended goes out.
	pause
	// end means that no value goes on from here.
	end
)

// minWrapped is the shortest run of base64's characters at a line's end that is taken for wrapped base64.
// Real encoders wrap at 60 to 76, and few words are this long.
const minWrapped = 16

// stream scrubs a text that arrives in pieces. What it holds back depends on the text
// and on the values' lengths, and never on what the values are.
type stream struct {
	scrubber *Scrubber
	text     []byte // from the first byte that was undecided on, as it arrived
	masked   []byte // the same, with what has been found overwritten
	decided  int    // how much of text needs no second look
	sent     int    // how much of masked has been returned
}

// push takes the next piece and returns what can be sent, which is valid until the next call.
func (s *stream) push(piece []byte, next sequel) []byte {
	s.text = append(s.text[:copy(s.text, s.text[s.decided:])], piece...)
	s.masked = append(s.masked[:copy(s.masked, s.masked[s.decided:])], piece...)
	from := s.sent - s.decided
	s.scrubber.mask(s.masked, s.text)

	plain := len(s.text)
	if s.decided = plain; next != end {
		plain = s.scrubber.plain.undecided(s.text)
		s.decided = min(plain, s.scrubber.encoded.undecided(s.text))
	}
	s.sent = max(from, s.decided)
	// Only wrapped base64 goes on past a line's end, and the line's reader is waiting.
	// So other lines go out, and are remembered: if base64 does follow, the rest of that is still masked.
	for i := plain; next == pause && i > s.sent; i-- {
		if isBreak(s.text[i-1]) && !looksWrapped(s.text[:i]) {
			s.sent = i
		}
	}
	return s.masked[from:s.sent]
}

// looksWrapped judges the last line of a text that ends in a line break.
func looksWrapped(text []byte) bool {
	line := bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r"))
	return len(line) >= minWrapped &&
		!slices.ContainsFunc(line[len(line)-minWrapped:], func(b byte) bool { return !base64Text.spells[b] || isBreak(b) })
}
