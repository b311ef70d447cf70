package scrub

import (
	"encoding/binary"
	"mime"
	"net/http"
	"regexp"
	"strings"
)

// framing is shown each piece of a body in turn, and says what comes after it.
type framing func(piece []byte) sequel

// enveloped matches the types of gRPC, gRPC-Web and Connect, whose messages begin with a flag and a length.
var enveloped = regexp.MustCompile(`^application/(grpc|grpc-web|connect)(\+|$)`)

// framingOf goes by what a reply says of itself. In one that says nothing, a value may go on after any piece.
func framingOf(resp *http.Response) framing {
	if resp.ContentLength >= 0 {
		return always(more)
	}
	switch kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); {
	case enveloped.MatchString(kind):
		return (&messages{headSize: 5, rest: func(head []byte) int64 { return int64(binary.BigEndian.Uint32(head[1:])) }}).after
	case kind == "application/vnd.amazon.eventstream": // its length counts itself
		return (&messages{headSize: 4, rest: func(head []byte) int64 { return max(0, int64(binary.BigEndian.Uint32(head))-4) }}).after
	case kind == "application/json" || strings.HasSuffix(kind, "+json"):
		return new(jsonItems).after
	}
	return always(more)
}

func always(next sequel) framing { return func([]byte) sequel { return next } }

// jsonItems follows a stream of JSON values, or of the items of one array. No secret spans two of those.
type jsonItems struct {
	depth             int
	array             bool // the outermost value is one
	inString, escaped bool
	notJSON           bool
}

func (j *jsonItems) after(piece []byte) sequel {
	for _, b := range piece {
		switch {
		case j.escaped:
			j.escaped = false
		case b == '"':
			j.inString = !j.inString
		case j.inString:
			j.escaped = b == '\\'
		case b == '{' || b == '[':
			if j.depth++; j.depth == 1 {
				j.array = b == '['
			}
		case b == '}' || b == ']':
			j.depth--
		case strings.IndexByte(" \t\r\n,:+-.0123456789Etruefalsn", b) < 0:
			j.notJSON = true
		}
	}
	between := !j.notJSON && !j.inString && (j.depth == 0 || j.depth == 1 && j.array)
	if between && len(piece) > 0 && strings.IndexByte("[]}, ", piece[len(piece)-1]) >= 0 {
		return end
	}
	return more
}

// messages follows a stream whose messages give their lengths. A whole message must go out whatever
// its last bytes are, since the server may be waiting for the answer to it.
type messages struct {
	headSize int
	rest     func(head []byte) int64 // how many bytes follow a head

	head      []byte // as far as it has come
	remaining int64  // of the message
}

func (m *messages) after(piece []byte) sequel {
	for len(piece) > 0 {
		if m.remaining > 0 {
			n := min(m.remaining, int64(len(piece)))
			m.remaining, piece = m.remaining-n, piece[n:]
			continue
		}
		if m.head, piece = append(m.head, piece[0]), piece[1:]; len(m.head) == m.headSize {
			m.head, m.remaining = m.head[:0], m.rest(m.head)
		}
	}
	if m.remaining == 0 && len(m.head) == 0 {
		return end
	}
	return more
}
