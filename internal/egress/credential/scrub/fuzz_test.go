package scrub

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"
)

// Whatever bytes a server sends as frames, no message that goes on holds the value.
func FuzzWebSocket(f *testing.F) {
	f.Add([]byte("\x81\x10" + token))
	f.Add([]byte("\x01\x04" + token[:4] + "\x89\x10" + token + "\x80\x0c" + token[4:]))
	f.Add([]byte("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff" + token))
	f.Fuzz(func(t *testing.T, wire []byte) {
		in := frameReader{src: bufio.NewReader(bytes.NewReader(wire)), message: stream{scrubber: New(token)}}
		scrubbed, _ := io.ReadAll(&pieces{next: in.next})

		out := frameReader{src: bufio.NewReader(bytes.NewReader(scrubbed))}
		for message := ""; out.readHead() == nil; {
			payload := make([]byte, out.remaining)
			if _, err := io.ReadFull(out.src, payload); err != nil {
				t.Fatalf("%q became %q, which ends inside a frame", wire, scrubbed)
			}
			data := out.head&controlBit == 0
			if data {
				message += string(payload)
			}
			if strings.Contains(message, token) || bytes.Contains(payload, []byte(token)) {
				t.Fatalf("%q became %q", wire, scrubbed)
			}
			if data && out.head&finalBit != 0 {
				message = ""
			}
		}
	})
}

// Whatever bytes a server sends as a compressed body, the guest gets an error or a text without the value.
func FuzzCompressedBody(f *testing.F) {
	for name := range compressors {
		coding, _, _ := strings.Cut(name, " ")
		f.Add(coding, compressed(name, []byte("key: "+token+"\n")))
	}
	f.Fuzz(func(t *testing.T, coding string, wire []byte) {
		plain, _, err := decode(bytes.NewReader(wire), []string{coding})
		if err != nil {
			return
		}
		got, _ := io.ReadAll(io.LimitReader(New(token).reader(plain, always(more), func() {}), 1<<20))
		if bytes.Contains(got, []byte(token)) {
			t.Fatalf("%q in %s became %q", wire, coding, got)
		}
	})
}
