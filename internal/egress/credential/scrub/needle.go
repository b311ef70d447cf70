package scrub

import "strings"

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
