package scrub

import "bytes"

// sequel is what comes after a piece of a text.
type sequel int

const (
	// more text is on its way. A fixed margin is held back: were it just what may be the start of a
	// value, a guest that has a server repeat its guesses could tell from the cuts which are right.
	more sequel = iota
	// pause means that the server may wait now, so only what may be the start of a value is held back.
	pause
	// end means that no value goes on from here.
	end
)

// maxLineTail is the most that a stream lets go of a possible match because a line has ended.
const maxLineTail = 8

// stream scrubs a text that arrives in pieces.
type stream struct {
	scrubber *Scrubber
	text     []byte // from the first byte that is undecided or unsent on, as it arrived
	masked   []byte // the same, with what has been found overwritten
	decided  int    // how much of text needs no second look
	sent     int    // how much of masked has been returned
}

// push takes the next piece and returns what can be sent, which is valid until the next call.
func (s *stream) push(piece []byte, next sequel) []byte {
	done := min(s.decided, s.sent)
	s.text = append(s.text[:copy(s.text, s.text[done:])], piece...)
	s.masked = append(s.masked[:copy(s.masked, s.masked[done:])], piece...)
	from, start := s.sent-done, s.decided-done
	s.decided = start + s.scrubber.mask(s.masked[start:], s.text[start:])

	ready := s.decided
	switch tail := s.text[s.decided:]; {
	case next == end:
		s.decided, ready = len(s.text), len(s.text)
	case next == more:
		ready = min(ready, len(s.text)-int(s.scrubber.reach()))
	case len(tail) <= maxLineTail && bytes.HasSuffix(tail, []byte("\n")):
		// Any line may end in the first letters of wrapped base64, and its reader is waiting for it.
		// So it goes out, and is remembered: if the rest does follow, that is still masked.
		ready = len(s.text)
	}
	s.sent = max(from, ready)
	return s.masked[from:s.sent]
}
