package scrub

import "math/bits"

// automaton finds where needles begin in a text, with the bit-parallel Shift-And algorithm.
//
// An ordinary search works longer on a text that holds more of a needle. A guest could have a server
// repeat a guess many times, and time the reply. Here the work depends only on the text and on the
// needles' lengths, until a needle is found whole.
type automaton struct {
	// A state has one bit for each character of each track. The text is read backwards,
	// and a bit is set if the track matches from that character to its end.
	words         int
	firsts, lasts []uint64         // the bits of each track's first and last character
	tracks        map[int][]needle // by the bit of their first character
	// rows holds for each symbol the bits of the characters that it matches.
	rows []uint64
	*alphabet
	shortest, longest int
}

// alphabet describes the texts in which an automaton's needles can be spelled.
type alphabet struct {
	// symbol gives each byte a row. Bytes that no needle holds have 0, and the cases of a letter share one.
	symbol  [256]uint8
	symbols int
	// spells has every byte that can be part of a needle, however it is escaped or wrapped.
	spells [256]bool
	wraps  bool
}

func newAlphabet(has func(byte) bool, wraps bool) *alphabet {
	a := &alphabet{symbols: 1, wraps: wraps}
	for i := 255; i >= 0; i-- {
		b := byte(i)
		switch {
		case 'A' <= b && b <= 'Z':
			a.symbol[b] = a.symbol[b|0x20]
		case has(b):
			a.symbol[b] = uint8(a.symbols)
			a.symbols++
		}
		a.spells[b] = has(b) || isEscape(b) || b == '#' || b == ';' || wraps && isBreak(b)
	}
	return a
}

var (
	// Vault's side refuses a value with a control character. A header's value may hold a tab.
	plainText = newAlphabet(func(b byte) bool { return b >= ' ' || b == '\t' }, false)
	// The base64 alphabets include the hex digits, so this serves for hex too.
	base64Text = newAlphabet(func(b byte) bool {
		return '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z' || b == '+' || b == '/' || b == '-' || b == '_'
	}, true)
	anyText = newAlphabet(func(byte) bool { return true }, false)
)

func isBreak(b byte) bool { return b == '\r' || b == '\n' }

// newAutomaton takes tracks of needles that have one length, such as base64 in its two alphabets.
func newAutomaton(letters *alphabet, tracks [][]needle) *automaton {
	a := &automaton{alphabet: letters, tracks: map[int][]needle{}}
	size := 0
	for i, track := range tracks {
		length := len(track[0].text)
		if size += length; i == 0 || length < a.shortest {
			a.shortest = length
		}
		a.longest = max(a.longest, length)
	}
	a.words = (size + 63) / 64
	a.firsts, a.lasts, a.rows = make([]uint64, a.words), make([]uint64, a.words), make([]uint64, a.symbols*a.words)
	set := func(state []uint64, bit int) { state[bit/64] |= 1 << (bit % 64) }
	last := 0
	for _, track := range tracks {
		first := last + len(track[0].text) - 1
		set(a.lasts, last)
		set(a.firsts, first)
		for _, n := range track {
			for i := range len(n.text) {
				set(a.row(n.text[i]), first-i)
			}
		}
		a.tracks[first], last = track, first+1
	}
	return a
}

func (a *automaton) row(b byte) []uint64 { return a.rows[int(a.symbol[b])*a.words:][:a.words] }

// find calls found for each place at which a whole needle may begin, with the needles of its track.
// It ignores case, and lets any number of line breaks into an encoded form.
func (a *automaton) find(text []byte, found func(at int, track []needle)) {
	var states []uint64
	// Only a long enough run of the alphabet's bytes is searched, which passes over most of a binary file.
	for start := 0; a.words > 0 && start+a.shortest <= len(text); {
		end := start + a.shortest
		gap := end - 1
		for gap >= start && a.spells[text[gap]] {
			gap--
		}
		if gap >= start {
			start = gap + 1
			continue
		}
		for end < len(text) && a.spells[text[end]] {
			end++
		}
		if states == nil {
			states = make([]uint64, (ring+1)*a.words)
		}
		a.search(text[:end], start, states, found)
		start = end + 1
	}
}

// ring is how many states are kept: enough to reach past the longest escape.
const ring = 16

func (a *automaton) search(text []byte, start int, states []uint64, found func(int, []needle)) {
	clear(states)
	stateAt := func(i int) []uint64 { return states[i%ring*a.words:][:a.words] }
	scratch, readings := states[ring*a.words:], make([]reading, 0, 3)
	for i := len(text) - 1; i >= start; i-- {
		state := stateAt(i)
		var whole uint64
		if b := text[i]; !isEscape(b) && !isBreak(b) {
			whole = a.step(state, stateAt(i+1), b)
		} else {
			clear(state)
			readings, _ = read(readings[:0], text[i:])
			for _, r := range readings {
				whole |= a.stepOver(state, stateAt(i+r.width), scratch, r.text)
			}
		}
		for w := 0; whole != 0 && w < a.words; w++ {
			for set := state[w] & a.firsts[w]; set != 0; set &= set - 1 {
				found(i, a.tracks[w*64+bits.TrailingZeros64(set)])
			}
		}
	}
}

// step makes state that of b followed by what after stands for. Its result is not 0 if a track is whole.
func (a *automaton) step(state, after []uint64, b byte) (whole uint64) {
	var carry uint64
	for w, matches := range a.row(b) {
		next := after[w]
		state[w], carry = (next<<1|carry|a.lasts[w])&matches, next>>63
		whole |= state[w] & a.firsts[w]
	}
	return whole
}

// stepOver adds to state one reading of an escape or a line break.
func (a *automaton) stepOver(state, after, scratch []uint64, meaning string) (whole uint64) {
	copy(scratch, after)
	if a.wraps && len(meaning) == 1 && isBreak(meaning[0]) {
		for w := range state {
			state[w] |= after[w] &^ a.firsts[w]
		}
		return 0
	}
	for i := len(meaning) - 1; i >= 0; i-- {
		whole = a.step(scratch, scratch, meaning[i])
	}
	for w := range state {
		state[w] |= scratch[w]
	}
	return whole
}

// undecided returns where the first match could begin that more text might complete or extend,
// or len(text). It answers for all needles of these lengths, so the answer tells nothing about the real ones.
func (a *automaton) undecided(text []byte) int {
	// A match can begin at first. It can pass through inside, which may also be a line break.
	first, inside := len(text), len(text)
	// fewest holds, for the places just passed, the fewest characters that the text from there on can stand for.
	var fewest [ring]int
	readings := make([]reading, 0, 3)
	for i := len(text) - 1; a.words > 0 && i >= max(0, inside-maxEscape, len(text)-reachOf(a.longest)); i-- {
		if !a.spells[text[i]] || a.wraps && startsWithTwoBreaks(text[i:]) {
			break
		}
		var cut bool
		readings, cut = read(readings[:0], text[i:])
		count := a.longest + 1
		if cut {
			count, first = 0, i
		}
		for _, r := range readings {
			switch rest := fewest[(i+r.width)%ring]; {
			case a.wraps && len(r.text) == 1 && isBreak(r.text[0]):
				count = min(count, rest)
			case a.symbol[r.text[0]] != 0 && rest < a.longest:
				count, first = min(count, 1+rest), i
			}
		}
		if fewest[i%ring] = count; count <= a.longest {
			inside = i
		}
	}
	return first
}

// startsWithTwoBreaks finds a blank line, which no wrapped value spans. CR LF is one break.
func startsWithTwoBreaks(text []byte) bool {
	return len(text) >= 2 && isBreak(text[0]) && isBreak(text[1]) && string(text[:2]) != "\r\n"
}

// reachOf is the most text that a needle can span: each of its bytes, and a CR and an LF before it.
func reachOf(length int) int { return length * 3 * maxEscape }
