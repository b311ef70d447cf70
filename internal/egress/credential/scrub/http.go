package scrub

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// RoundTrip makes a request and returns its response scrubbed: the status, interim responses,
// headers, body and trailers, the frames of a WebSocket, and errors. A response that it cannot look
// into is refused. The response's Request is nil, since that holds the values.
func (s *Scrubber) RoundTrip(transport http.RoundTripper, req *http.Request) (*http.Response, error) {
	// The newest hook runs first, so a proxy that forwards interim responses gets them scrubbed.
	req = req.Clone(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			s.header(http.Header(header))
			return nil
		},
	}))
	// Ask for no compression. If it were used, a reply's size would also tell what repeats in it.
	req.Header.Set("Accept-Encoding", "identity")
	req.Header.Del("Sec-WebSocket-Extensions")
	req.Header.Del("Grpc-Accept-Encoding")
	req.Header.Del("Connect-Accept-Encoding")
	wanted := widenRange(req, s.reach())

	upstream, err := transport.RoundTrip(req)
	if err != nil {
		return nil, s.error(err)
	}
	// The transport writes trailers into its own response later, so the caller gets another.
	resp := *upstream
	resp.Request, resp.Header, resp.Trailer = nil, upstream.Header.Clone(), upstream.Trailer.Clone()
	if err := s.wrapBody(&resp, upstream, req.Method, wanted); err != nil {
		_ = upstream.Body.Close()
		return nil, err
	}
	resp.Status = s.String(resp.Status)
	s.header(resp.Header)
	s.header(resp.Trailer)
	return &resp, nil
}

func (s *Scrubber) wrapBody(resp, upstream *http.Response, method string, wanted *byteRange) error {
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		conn, ok := upstream.Body.(io.ReadWriteCloser)
		if !ok || !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") || resp.Header.Get("Sec-WebSocket-Extensions") != "" {
			return unreadable("it switches to something other than a plain WebSocket")
		}
		resp.Body = s.webSocket(conn)
		return nil
	case method == http.MethodHead || resp.StatusCode == http.StatusNotModified || upstream.Body == http.NoBody:
		resp.Body = http.NoBody
		return upstream.Body.Close()
	}
	for _, header := range []string{"Grpc-Encoding", "Connect-Content-Encoding"} {
		if coding := resp.Header.Get(header); coding != "" && coding != "identity" {
			return unreadable("its gRPC or Connect messages are compressed")
		}
	}

	plain, decoded, err := decode(upstream.Body, resp.Header.Values("Content-Encoding"))
	if err != nil {
		return err
	}
	if decoded {
		if resp.StatusCode == http.StatusPartialContent {
			return unreadable("it is a part of a compressed body")
		}
		resp.ContentLength, resp.Uncompressed = -1, true
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		dropDigests(resp.Header)
	}
	body := s.reader(plain, framingOf(upstream), func() {
		resp.Trailer = upstream.Trailer.Clone()
		s.header(resp.Trailer)
	})
	if resp.StatusCode == http.StatusPartialContent {
		if body, err = narrowRange(resp, body, wanted, s.reach()); err != nil {
			return err
		}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{body, upstream.Body}
	return nil
}

// dropDigests removes the checksums of bytes that the guest will not get as they were.
func dropDigests(header http.Header) {
	for name := range header {
		if name == "Content-Md5" || strings.HasSuffix(name, "Digest") || strings.HasPrefix(name, "X-Amz-Checksum-") {
			delete(header, name)
		}
	}
}

func unreadable(why string) error {
	return fault.New(fault.Unavailable, "the server's reply is withheld, since it cannot be checked for secrets: %s", why)
}

// reader scrubs src, and calls atEnd before it reports the end. If src fails, what is held back is
// dropped, since it may be the start of a value.
func (s *Scrubber) reader(src io.Reader, after framing, atEnd func()) io.Reader {
	text := stream{scrubber: s}
	return &pieces{next: func(scratch []byte) ([]byte, error) {
		n, err := src.Read(scratch)
		next := after(scratch[:n])
		if errors.Is(err, io.EOF) {
			next = end
			atEnd()
		}
		return text.push(scratch[:n], next), s.error(err)
	}}
}

// pieces reads from a function that makes output in pieces of its own size, perhaps empty ones.
// The function may use the reader's buffer as scratch space.
type pieces struct {
	next  func(scratch []byte) ([]byte, error)
	ready []byte
	err   error
}

func (r *pieces) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		r.ready, r.err = r.next(p)
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// error scrubs an error's text, which may quote the request's URL or the server's bytes.
func (s *Scrubber) error(err error) error {
	if err == nil {
		return nil
	}
	if text := s.String(err.Error()); text != err.Error() {
		return errors.New(text)
	}
	return err
}
