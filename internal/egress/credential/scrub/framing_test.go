package scrub

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// canned is a server whose body arrives in just these pieces.
type canned struct {
	kind   string
	length int64
	pieces []string
}

func (c *canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {c.kind}}, ContentLength: c.length, Body: io.NopCloser(c)}, nil
}

func (c *canned) Read(p []byte) (int, error) {
	if len(c.pieces) == 0 {
		return 0, io.EOF
	}
	n := copy(p, c.pieces[0])
	c.pieces = c.pieces[1:]
	return n, nil
}

// relay returns the pieces in which the guest gets the body.
func (c canned) relay(t *testing.T) (got []string) {
	resp, err := New(token).RoundTrip(&c, &http.Request{Method: http.MethodGet, Header: http.Header{}})
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	for buffer := make([]byte, 1<<16); err == nil; {
		var n int
		if n, err = resp.Body.Read(buffer); n > 0 {
			got = append(got, string(buffer[:n]))
		}
	}
	return got
}

func grpcMessage(text string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(text)))) + text
}

func TestCutsDoNotShowWhetherAGuessIsRight(t *testing.T) {
	filler := strings.Repeat(".", 5000)
	length := len(filler) + len("guess rest")
	firstCut := func(c canned) int { return len(c.relay(t)[0]) }
	for name, cut := range map[string]func(guess string) int{
		"a known length": func(guess string) int {
			return firstCut(canned{"text/plain", int64(length), []string{filler + guess, " rest"}})
		},
		"JSON": func(guess string) int {
			return firstCut(canned{"application/json; charset=utf-8", -1, []string{filler + guess, " rest"}})
		},
		"gRPC": func(guess string) int {
			message := grpcMessage(filler + guess + " rest")
			return firstCut(canned{"application/grpc", -1, []string{message[:length], message[length:]}})
		},
		"WebSocket": func(guess string) int {
			frames := frameReader{message: stream{scrubber: New(token)}}
			frames.src = bufferedFrame(frames.frame(1, []byte(filler+guess)))
			frame, _ := frames.next(nil)
			return len(frame)
		},
	} {
		if right, wrong := cut(token[:5]), cut("zzzzz"); right != wrong || right == 0 {
			t.Errorf("%s: cut at %d after a right guess, and at %d after a wrong one", name, right, wrong)
		}
	}
}

func bufferedFrame(frame []byte) *bufio.Reader {
	return bufio.NewReader(bytes.NewReader(slices.Clone(frame)))
}

func TestWholeItemsOfAStreamGoOutAtOnce(t *testing.T) {
	for kind, items := range map[string][]string{
		"application/grpc+proto": {grpcMessage("ends in " + token[:3]), grpcMessage("") + grpcMessage("100%"), grpcMessage("last")},
		"application/json":       {"[", `{"a":1}`, ",\r\n", " ", `{"a":2}` + "\n", "]"},
		"text/event-stream":      {"data: 1\n\n", "bare words", "data: 2\n\n"},
	} {
		if got := (canned{kind, -1, items}).relay(t); !slices.Equal(got, items) {
			t.Errorf("%s: %q came as %q", kind, items, got)
		}
	}
}

func TestAValueIsMaskedWhereverAFramedBodyIsCut(t *testing.T) {
	body := grpcMessage("first") + grpcMessage("key "+token+"!")
	for _, kind := range []string{"application/grpc", "application/json"} {
		for cut := range len(body) {
			got := canned{kind, -1, []string{body[:cut], body[cut:]}}.relay(t)
			if strings.Join(got, "") != strings.ReplaceAll(body, token, masked) {
				t.Errorf("%s cut at %d: got %q", kind, cut, got)
			}
		}
	}
}
