package egress

import (
	"bytes"
	"crypto/tls"
	"net"
	"testing"
	"testing/iotest"
)

// recorder keeps what a client writes, and never answers.
type recorder struct {
	replay
	written []byte
}

func (r *recorder) Write(p []byte) (int, error) {
	r.written = append(r.written, p...)
	return len(p), nil
}

// trickle delivers its bytes one at a time.
type trickle struct{ replay }

func (t trickle) Read(p []byte) (int, error) { return iotest.OneByteReader(t.reader).Read(p) }

// FuzzFirstBytes feeds the parsers that meet a guest first. A panic in one would end every gateway of the node.
func FuzzFirstBytes(f *testing.F) {
	client := &recorder{replay: replay{reader: bytes.NewReader(nil)}}
	_ = tls.Client(client, &tls.Config{ServerName: "a.test", CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	f.Add(client.written)
	f.Add([]byte("\r\nGET / HTTP/1.1\r\n"))
	f.Add([]byte("SSH-2.0-test\r\n"))
	f.Add([]byte("\x16\x03\x01\x00\x04\x02\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		whole := func() net.Conn { return replay{reader: bytes.NewReader(sent)} }
		slowly := func() net.Conn { return trickle{replay{reader: bytes.NewReader(sent)}} }
		_, _, _ = peekRetry(&stream{Conn: whole()})

		first, err := peekHello(&stream{Conn: whole()})
		if again, againErr := peekHello(&stream{Conn: slowly()}); again != first || (err == nil) != (againErr == nil) {
			t.Fatalf("at once it is %+v, %v; slowly it is %+v, %v", first, err, again, againErr)
		}
		if err != nil {
			return
		}
		var passed bytes.Buffer
		if found, _ := sniff(&stream{Conn: slowly()}, 0); found != opensTLS || passUndecided(&passed, &stream{Conn: slowly()}) {
			t.Fatalf("a hello for %q is taken for another protocol, and %d bytes of it pass", first.serverName, passed.Len())
		}
	})
}
