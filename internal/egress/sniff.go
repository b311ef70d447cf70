package egress

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"time"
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

// maxFirstLine is how much of an unfinished line is held back.
const maxFirstLine = 8 << 10

const blanks = " \t\r\n\v\f"

// requestStart finds HTTP/0.9, which names no version, and requests whose version is still a long URL away.
var requestStart = regexp.MustCompile(`^(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\s+/|^(?i:CONNECT\s+\S+:\d|GET\s+https?:)`)

// recognize sorts first bytes. Whatever a lenient server might take for TLS or HTTP counts as such,
// and then meets a strict parser. So bending the syntax does not get a request through unread.
func recognize(first []byte) opening {
	if len(first) == 0 {
		return undecided
	}
	if recordChangeCipher <= first[0] && first[0] <= recordData {
		return recognizeRecord(first)
	}
	line, _, whole := bytes.Cut(bytes.TrimLeft(first, blanks), []byte("\n"))
	method := line
	if end := bytes.IndexAny(line, blanks); end >= 0 {
		method = line[:end]
	}
	switch {
	case bytes.ContainsFunc(method, func(r rune) bool { return r < ' ' || r > '~' }):
		return opensOther
	case bytes.Contains(bytes.ToUpper(line), []byte("HTTP/")), requestStart.Match(line):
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

// sniff reads until the guest's protocol is known, or its first line has grown too long, or it has
// begun and then paused for longer than patience, if that is not zero. What was read stays pending.
func sniff(guest *stream, patience time.Duration) (opening, error) {
	for {
		if found := recognize(guest.pending); found != undecided || len(guest.pending) >= maxFirstLine {
			return found, nil
		}
		impatient := patience > 0 && len(guest.pending) > 0
		if impatient {
			_ = guest.SetReadDeadline(time.Now().Add(patience))
		}
		err := guest.fill(len(guest.pending) + 1)
		if impatient {
			_ = guest.SetReadDeadline(time.Time{})
		}
		if errors.Is(err, io.EOF) || impatient && errors.Is(err, os.ErrDeadlineExceeded) {
			return undecided, nil
		} else if err != nil {
			return undecided, err
		}
	}
}

// passUndecided forwards the guest's bytes for as long as they could still be anything, which is of no use to
// a web server. It returns false, having held back the deciding bytes, if they turn out to be TLS or HTTP.
func passUndecided(server io.Writer, guest *stream) bool {
	for seen := []byte{}; guest.fill(1) == nil; {
		seen = append(seen, guest.pending...)
		if found := recognize(seen); found != undecided {
			return found != opensTLS && found != opensHTTP
		}
		if guest.forward(server, len(guest.pending)) != nil {
			break
		}
		if len(seen) > maxFirstLine { // its two ends are all that can still matter
			const keep = 64
			if seen = bytes.TrimLeft(seen, blanks); len(seen) > 2*keep {
				seen = slices.Concat(seen[:keep], []byte(" "), seen[len(seen)-keep:])
			}
		}
	}
	return true
}

// isHTTP2Greeting reports whether a server's first bytes are a SETTINGS frame, which it may send unasked.
func isHTTP2Greeting(first []byte) bool {
	return len(first) >= 9 && first[0] == 0 && bytes.Equal(first[3:9], []byte{4, 0, 0, 0, 0, 0})
}
