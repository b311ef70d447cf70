package scrub

import (
	"encoding/binary"
	"mime"
	"net/http"
	"strings"
)

// framing is shown each piece of a body in turn, and says what comes after it.
type framing func(piece []byte) sequel

// framingOf goes by what a reply says of itself. One that says nothing may pause anywhere.
func framingOf(resp *http.Response) framing {
	if resp.ContentLength >= 0 {
		return always(more)
	}
	switch kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); {
	case kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+"):
		return new(grpcMessages).after
	case kind == "application/json" || strings.HasSuffix(kind, "+json"):
		return afterJSON
	}
	return always(pause)
}

func always(next sequel) framing { return func([]byte) sequel { return next } }

// afterJSON expects a stream of JSON to pause between its items, or in the spaces that keep it alive.
func afterJSON(piece []byte) sequel {
	if len(piece) > 0 && strings.IndexByte("[]}, \r\n", piece[len(piece)-1]) >= 0 {
		return pause
	}
	return more
}

// grpcMessages follows the lengths of gRPC's messages. A whole message must go out whatever its last
// bytes are, since the server may be waiting for the answer to it.
type grpcMessages struct {
	head      []byte // a flag and a length, as far as they have come
	remaining int64  // of the message
}

const grpcHead = 5

func (g *grpcMessages) after(piece []byte) sequel {
	for len(piece) > 0 {
		if g.remaining > 0 {
			n := min(g.remaining, int64(len(piece)))
			g.remaining, piece = g.remaining-n, piece[n:]
			continue
		}
		if g.head, piece = append(g.head, piece[0]), piece[1:]; len(g.head) == grpcHead {
			g.head, g.remaining = g.head[:0], int64(binary.BigEndian.Uint32(g.head[1:]))
		}
	}
	if g.remaining == 0 && len(g.head) == 0 {
		return end
	}
	return more
}
