package scrub

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"slices"
)

// The bits of a frame's first two bytes (RFC 6455, section 5.2).
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	opcodeBits   = 0x0f
	maskedBit    = 0x80

	maxShortLength, length16, length64 = 125, 126, 127

	// maxFragment bounds what is held of one frame. A longer one goes on in fragments.
	maxFragment = 1 << 20
)

// webSocket scrubs what the server sends on conn. Each message is one text, however it is cut
// into frames, and nothing is held back past its end.
func (s *Scrubber) webSocket(conn io.ReadWriteCloser) io.ReadWriteCloser {
	frames := &frameReader{src: bufio.NewReader(conn), message: stream{scrubber: s}}
	return struct {
		io.Reader
		io.WriteCloser
	}{&pieces{next: frames.next}, conn}
}

type frameReader struct {
	src     *bufio.Reader
	message stream

	head         byte   // the first byte of the frame being read
	remaining    uint64 // of its payload
	payload, out []byte
}

// next reads a frame, or maxFragment of one, and returns a frame with what can be sent.
func (r *frameReader) next([]byte) ([]byte, error) {
	if r.remaining == 0 {
		if err := r.readHead(); err != nil {
			return nil, err
		}
	}
	n := int(min(r.remaining, maxFragment))
	r.payload = slices.Grow(r.payload[:0], n)[:n]
	if _, err := io.ReadFull(r.src, r.payload); err != nil {
		return nil, err
	}
	r.remaining -= uint64(n)

	head := r.head
	if head&controlBit != 0 {
		return r.frame(head, []byte(r.message.scrubber.String(string(r.payload)))), nil
	}
	if r.remaining > 0 {
		head &^= finalBit
		r.head &^= opcodeBits // the rest is a continuation
	}
	next := more
	if head&finalBit != 0 {
		next = end
	}
	return r.frame(head, r.message.push(r.payload, next)), nil
}

func (r *frameReader) readHead() error {
	var head [2]byte
	if _, err := io.ReadFull(r.src, head[:]); err != nil {
		return err
	}
	if head[0]&reservedBits != 0 || head[1]&maskedBit != 0 || head[0]&controlBit != 0 && head[1] > maxShortLength {
		return unreadable("a WebSocket frame is compressed, masked or malformed")
	}
	r.head, r.remaining = head[0], uint64(head[1])
	if head[1] <= maxShortLength {
		return nil
	}
	var length [8]byte
	field := length[:]
	if head[1] == length16 {
		field = length[6:]
	}
	_, err := io.ReadFull(r.src, field)
	r.remaining = binary.BigEndian.Uint64(length[:])
	return err
}

func (r *frameReader) frame(head byte, payload []byte) []byte {
	switch n := len(payload); {
	case n <= maxShortLength:
		r.out = append(r.out[:0], head, byte(n))
	case n <= math.MaxUint16:
		r.out = binary.BigEndian.AppendUint16(append(r.out[:0], head, length16), uint16(n))
	default:
		r.out = binary.BigEndian.AppendUint64(append(r.out[:0], head, length64), uint64(n))
	}
	r.out = append(r.out, payload...)
	return r.out
}
