package scrub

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
