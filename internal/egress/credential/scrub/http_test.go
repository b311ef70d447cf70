package scrub

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

const (
	token  = "Tok-9f8e7d6c5b4a"
	masked = "****************"
)

// scrubbing is a transport that hides token.
type scrubbing struct{ next http.RoundTripper }

func (s scrubbing) RoundTrip(req *http.Request) (*http.Response, error) {
	return New(token).RoundTrip(s.next, req)
}

type site struct {
	url    string
	client *http.Client
}

func serve(t *testing.T, http2 bool, handler http.HandlerFunc) site {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = http2
	server.StartTLS()
	t.Cleanup(server.Close)
	return site{server.URL, &http.Client{Transport: scrubbing{server.Client().Transport}}}
}

// get returns the response with its body read. header is names and values in turn.
func (s site) get(header ...string) (*http.Response, string, error) {
	req, _ := http.NewRequest(http.MethodGet, s.url, nil)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp, string(body), err
}

func TestEveryPartOfAResponse(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		s := serve(t, http2, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", token)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Location", "https://other.test/?key="+token)
			w.Header().Set("X-"+token, "in a name")
			w.Header().Set("Trailer", "Announced")
			fmt.Fprint(w, "body "+token)
			w.Header().Set("Announced", token)
			w.Header().Set(http.TrailerPrefix+"Unannounced", token)
		})
		var hint string
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hint = h.Get("Link"); return nil },
		})
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
		resp, err := s.client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		got := fmt.Sprint([]string{hint, resp.Header.Get("Location"), resp.Header.Get("X-" + token), string(body), resp.Trailer.Get("Announced"), resp.Trailer.Get("Unannounced")})
		if want := fmt.Sprint([]string{masked, "https://other.test/?key=" + masked, "", "body " + masked, masked, masked}); got != want {
			t.Errorf("HTTP/2 %v:\n got %s\nwant %s", http2, got, want)
		}
	}
}

func TestErrorsThatQuoteTheServer(t *testing.T) {
	_, _, err := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, token+"\r\n\r\n")
		conn.Close()
	}).get()
	if err == nil || !strings.Contains(err.Error(), masked) {
		t.Fatalf("got %v", err)
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip":        func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate":     func(w io.Writer) compressor { return zlib.NewWriter(w) },
	"deflate raw": func(w io.Writer) compressor { c, _ := flate.NewWriter(w, 5); return c },
	"br":          func(w io.Writer) compressor { return brotli.NewWriter(w) },
	"zstd":        func(w io.Writer) compressor { c, _ := zstd.NewWriter(w); return c },
}

// The server sends its second event only once the client has the first, so holding it up would hang.
func TestCompressedStreamsAreScrubbedAndNotHeldUp(t *testing.T) {
	for name, compress := range compressors {
		t.Run(name, func(t *testing.T) {
			received := make(chan struct{})
			s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
				coding, _, _ := strings.Cut(name, " ")
				w.Header().Set("Content-Encoding", coding)
				w.Header().Set("Trailer", "Last")
				c := compress(w)
				fmt.Fprintf(c, "asked for %s.\n%s", r.Header.Get("Accept-Encoding"), token[:7])
				_ = c.Flush()
				w.(http.Flusher).Flush()
				<-received
				fmt.Fprint(c, token[7:])
				c.Close()
				w.Header().Set("Last", token)
			})
			resp, err := s.client.Get(s.url)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			body := bufio.NewReader(resp.Body)
			first, _ := body.ReadString('\n')
			close(received)
			rest, err := io.ReadAll(body)
			if first != "asked for identity.\n" || string(rest) != masked || err != nil || resp.Header.Get("Content-Encoding") != "" || resp.Trailer.Get("Last") != masked {
				t.Fatalf("got %q, %q, %v, with %v and %v", first, rest, err, resp.Header, resp.Trailer)
			}
		})
	}
}

func compressed(name string, text []byte) []byte {
	var out bytes.Buffer
	c := compressors[name](&out)
	_, _ = c.Write(text)
	c.Close()
	return out.Bytes()
}

func TestNestedCodingsAndBombs(t *testing.T) {
	fetch := func(body []byte) (string, error) {
		_, got, err := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "zstd, GZIP")
			_, _ = w.Write(compressed("gzip", body))
		}).get()
		return got, err
	}
	if got, err := fetch(compressed("zstd", []byte(token))); got != masked || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := fetch(bytes.Repeat(compressed("zstd", make([]byte, 1<<20)), 1000)); !errors.Is(err, errBomb) || len(got) > 2*freeBytes {
		t.Errorf("a bomb gave %d bytes and %v", len(got), err)
	}
}

func TestWhatCannotBeCheckedIsWithheld(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		header http.Header
	}{
		"unknown coding":  {200, http.Header{"Content-Encoding": {"compress"}}},
		"three codings":   {200, http.Header{"Content-Encoding": {"gzip, gzip", "gzip"}}},
		"compressed gRPC": {200, http.Header{"Grpc-Encoding": {"gzip"}}},
		"Connect in gzip": {200, http.Header{"Connect-Content-Encoding": {"gzip"}}},
		"unasked part":    {206, http.Header{"Content-Range": {"bytes 3-6/100"}}},
		"several parts":   {206, http.Header{"Content-Type": {"multipart/byteranges; boundary=x"}}},
		"other protocol":  {101, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}}},
		"deflated frames": {101, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Extensions": {"permessage-deflate"}}},
	} {
		_, _, err := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
			for key, values := range c.header {
				w.Header()[key] = values
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, "text")
		}).get()
		if err == nil || !strings.Contains(err.Error(), "withheld") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// A range through the scrubber is that range of the scrubbed file, even one byte of the value.
func TestRanges(t *testing.T) {
	filler := strings.Repeat("0123456789", 300)
	file := filler + token + filler
	stored := func(content string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "file", time.Time{}, strings.NewReader(content))
		}
	}
	s := serve(t, false, stored(file))
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.OneOf(rapid.IntRange(0, len(file)+50), rapid.IntRange(len(filler), len(filler)+len(token)), rapid.IntRange(len(file)-2, len(file)+2))
		first, count := offset.Draw(t, "first"), rapid.IntRange(0, 2000).Draw(t, "count")
		asked := rapid.SampledFrom([]string{fmt.Sprintf("bytes=%d-%d", first, first+count), fmt.Sprintf("bytes=%d-", first), fmt.Sprintf("bytes=-%d", first+1)}).Draw(t, "range")

		want, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header.Set("Range", asked)
		stored(filler+masked+filler)(want, req)
		resp, body, err := s.get("Range", asked)
		if err != nil {
			t.Fatal(err)
		}
		if resp.StatusCode != want.Code || resp.Header.Get("Content-Range") != want.Header().Get("Content-Range") || want.Code == 206 && body != want.Body.String() {
			t.Fatalf("got %s, %v, %q; want %d, %v", resp.Status, resp.Header, body, want.Code, want.Header())
		}
	})
	if _, body, err := s.get("Range", "bytes=3000-3001,3002-3003"); err != nil || body != filler+masked+filler {
		t.Errorf("several ranges gave %d bytes and %v, not the whole file", len(body), err)
	}
}

func TestWebSocket(t *testing.T) {
	long := strings.Repeat(".", maxFragment-5)
	messages := [][]string{{"whole " + token}, {"in frames " + token[:5], token[5:9], token[9:]}, {long + token}, {"ends in " + token[:4]}, {""}}
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
		if err != nil {
			return
		}
		for _, frames := range messages {
			message, _ := conn.Writer(t.Context(), websocket.MessageText)
			for _, frame := range frames {
				_, _ = io.WriteString(message, frame)
			}
			message.Close()
			_, _, _ = conn.Read(t.Context()) // the client has all of it
		}
		conn.Close(websocket.StatusPolicyViolation, token)
	})
	conn, _, err := websocket.Dial(t.Context(), s.url, &websocket.DialOptions{HTTPClient: s.client, CompressionMode: websocket.CompressionContextTakeover})
	if err != nil {
		t.Fatal(err)
	}
	conn.SetReadLimit(-1)
	for i, frames := range messages {
		_, got, err := conn.Read(t.Context())
		if want := strings.ReplaceAll(strings.Join(frames, ""), token, masked); string(got) != want || err != nil {
			t.Fatalf("message %d ends in %q: %v", i, got[max(len(got)-40, 0):], err)
		}
		_ = conn.Write(t.Context(), websocket.MessageText, nil)
	}
	_, _, err = conn.Read(t.Context())
	if closed, _ := errors.AsType[websocket.CloseError](err); closed.Reason != masked {
		t.Fatalf("closed with %v", err)
	}
}
