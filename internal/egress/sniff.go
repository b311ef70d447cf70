package egress

import (
	"bytes"
	"regexp"
)

// opening is what a guest's first bytes begin.
type opening int

const (
	undecided opening = iota
	opensTLS
	opensHTTP
	opensSSH
	opensOther
)

const maxFirstLine = 8 << 10

// simpleRequest is HTTP/0.9, which names no version.
var simpleRequest = regexp.MustCompile(`(?i)^(GET|HEAD|POST|CONNECT)\s+(/|[a-z]+:)`)

// recognize sorts first bytes. Whatever a lenient server might take for TLS or HTTP counts as such,
// and then meets a strict parser. So bending the syntax does not get a request through unread.
func recognize(first []byte) opening {
	if len(first) == 0 {
		return undecided
	}
	if recordChangeCipher <= first[0] && first[0] <= recordData {
		return recognizeRecord(first)
	}
	line, _, whole := bytes.Cut(bytes.TrimLeft(first, " \t\r\n\v\f"), []byte("\n"))
	method := line
	if end := bytes.IndexAny(line, " \t\r\v\f"); end >= 0 {
		method = line[:end]
	}
	switch {
	case bytes.ContainsFunc(method, func(r rune) bool { return r < ' ' || r > '~' }):
		return opensOther
	case len(first) >= maxFirstLine && !whole, bytes.Contains(bytes.ToUpper(line), []byte("HTTP/")), simpleRequest.Match(line):
		return opensHTTP
	case !whole:
		return undecided
	case bytes.HasPrefix(first, []byte("SSH-2.0-")):
		return opensSSH
	}
	return opensOther
}

// recognizeRecord tells a TLS record from a binary protocol whose first byte is a length that happens to look like one.
// Some servers ignore the record's version, and some skip empty records and warnings before the hello.
func recognizeRecord(first []byte) opening {
	if len(first) <= recordHeader {
		return undecided
	}
	kind, length := first[0], recordLength(first)
	if first[1] == 3 || length <= 2 || kind == recordHandshake && first[recordHeader] == clientHello {
		return opensTLS
	}
	return opensOther
}

// sniff reads until the guest's protocol is known. What was read stays pending.
func sniff(guest *stream) (opening, error) {
	for {
		if found := recognize(guest.pending); found != undecided {
			return found, nil
		}
		if err := guest.fill(len(guest.pending) + 1); err != nil {
			return undecided, err
		}
	}
}

// isHTTP2Greeting reports whether a server's first bytes are a SETTINGS frame, which it may send unasked.
func isHTTP2Greeting(first []byte) bool {
	return len(first) >= 9 && first[0] == 0 && bytes.Equal(first[3:9], []byte{4, 0, 0, 0, 0, 0})
}
