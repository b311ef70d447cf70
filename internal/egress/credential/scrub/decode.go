package scrub

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Bodies are decoded as they are read, so a bomb costs time and not memory. These bound the time.
const (
	maxCodings    = 2
	maxZstdWindow = 8 << 20 // what RFC 9659 allows in HTTP
	// Beyond its first freeBytes, a body may grow at most maxGrowth times.
	freeBytes, maxGrowth = 32 << 20, 200
)

var errBomb = unreadable("it grows too much when it is decompressed")

var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    newGzip,
	"x-gzip":  newGzip,
	"deflate": newDeflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		// With no concurrency the decoder starts no goroutine, and so needs no closing.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
	},
}

func newGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// newDeflate takes the stream with zlib's wrapping, as the standard has it, or without, as some
// servers send it.
func newDeflate(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// decode undoes a body's Content-Encoding, for servers that compress although asked not to.
func decode(body io.Reader, header []string) (_ io.Reader, decoded bool, _ error) {
	var codings []string
	for coding := range strings.SplitSeq(strings.ToLower(strings.Join(header, ",")), ",") {
		if coding = strings.TrimSpace(coding); coding == "" || coding == "identity" {
			continue
		}
		if decoders[coding] == nil || len(codings) == maxCodings {
			return nil, false, unreadable("its Content-Encoding is not gzip, deflate, br or zstd, or is nested too deeply")
		}
		codings = append(codings, coding)
	}
	if len(codings) == 0 {
		return body, false, nil
	}
	wire := &counter{Reader: body}
	var plain io.Reader = wire
	for _, coding := range slices.Backward(codings) {
		plain = &decoder{open: decoders[coding], src: plain, wire: wire}
	}
	return plain, true, nil
}

type counter struct {
	io.Reader
	n int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	return n, err
}

// decoder undoes one coding. It starts at the first read, so headers do not wait for the body.
type decoder struct {
	open  func(io.Reader) (io.Reader, error)
	src   io.Reader
	wire  *counter
	plain counter
}

func (d *decoder) Read(p []byte) (int, error) {
	if d.plain.Reader == nil {
		plain, err := d.open(d.src)
		if err != nil {
			return 0, err
		}
		d.plain.Reader = plain
	}
	n, err := d.plain.Read(p)
	if d.plain.n > freeBytes+maxGrowth*d.wire.n {
		return 0, errBomb
	}
	if errors.Is(err, io.EOF) {
		// Trailers arrive, and the connection is kept, only once the body has reported its end.
		if _, err := io.ReadFull(d.src, make([]byte, 1)); !errors.Is(err, io.EOF) {
			return n, unreadable("it does not end where its compressed data does")
		}
	}
	return n, err
}
