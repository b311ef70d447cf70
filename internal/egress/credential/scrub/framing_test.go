package scrub

import (
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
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
func (c canned) relay(t rapid.TB, value string) (got []string) {
	resp, err := New(value).RoundTrip(&c, &http.Request{Method: http.MethodGet, Header: http.Header{}})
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

func TestWholeItemsOfAStreamGoOutAtOnce(t *testing.T) {
	for kind, items := range map[string][]string{
		"application/grpc+proto":             {grpcMessage("ends in " + token[:3]), grpcMessage("") + grpcMessage("100%"), grpcMessage("last")},
		"application/json":                   {"[", `{"a":1}`, ",\r\n", " ", `{"a":"\"}"}`, `,{"a":[2]}` + "\n", "]"},
		"text/event-stream":                  {"data: 1\n\n", "data: " + token[:9] + "\r\n\r\n", "id: 123e4567-e89b-12d3-a456-426614174000\n\n", ":\n"},
		"application/x-ndjson":               {`{"response":"` + token[:9] + `"}` + "\n", "{}\n"},
		"text/plain":                         {"Downloading...\n", "step 1:\n", "50%\r", "done.\r\n"},
		"application/connect+json":           {grpcMessage(`{"a":1}`), grpcMessage("{}")},
		"application/grpc-web":               {grpcMessage("one"), grpcMessage("two")},
		"application/vnd.amazon.eventstream": {"\x00\x00\x00\x0bpayload", "\x00\x00\x00\x08more"},
	} {
		if got := (canned{kind, -1, items}).relay(t, token); !slices.Equal(got, items) {
			t.Errorf("%s: %q came as %q", kind, items, got)
		}
	}
}

func TestAValueIsMaskedWhereverAFramedBodyIsCut(t *testing.T) {
	const token, masked = "To], k}9f 8e7d6c", masked
	for _, c := range [][2]string{
		{"application/grpc", grpcMessage("first") + grpcMessage("key "+token+"!")},
		{"application/json", `[{"a":"\""}, "` + token + `", {"key": "` + token + `"}]`},
		{"application/json", "not JSON at all: " + token},
		{"text/event-stream", "data: 1\n\ndata: " + token + "\n\n"},
	} {
		kind, body := c[0], c[1]
		for cut := range len(body) {
			got := canned{kind, -1, []string{body[:cut], body[cut:]}}.relay(t, token)
			if strings.Join(got, "") != strings.ReplaceAll(body, token, masked) {
				t.Errorf("%s cut at %d: got %q", kind, cut, got)
			}
		}
	}
}
