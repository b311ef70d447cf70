package scrub

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
)

// With ranges, a guest could fetch a value that a server has stored in pieces too small to
// recognise. So the server is asked for a margin on both sides, which is scrubbed with the rest and
// then cut off. Ignoring the range instead would corrupt the downloads of S3's clients.

var (
	// Eighteen digits leave room to add a margin to an int64.
	rangePattern        = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)
	contentRangePattern = regexp.MustCompile(`^bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)
)

// absent stands for a number that a header leaves out.
const absent = -1

// byteRange is a range as a request gives it. If first is absent, last counts bytes from the end.
type byteRange struct{ first, last int64 }

func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return absent
	}
	return n
}

// widenRange adds the margin to a request's range, and returns the range that it had. Any Range
// but a single one on a GET is dropped, as a server may do.
func widenRange(req *http.Request, margin int64) *byteRange {
	if req.Method == http.MethodHead {
		return nil
	}
	parts := rangePattern.FindStringSubmatch(req.Header.Get("Range"))
	req.Header.Del("Range")
	if parts == nil || req.Method != http.MethodGet {
		return nil
	}
	r := byteRange{number(parts[1]), number(parts[2])}
	switch {
	case r.first == absent && r.last != absent:
		req.Header.Set("Range", fmt.Sprintf("bytes=-%d", r.last+margin))
	case r.first != absent && r.last == absent:
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", max(r.first-margin, 0)))
	case r.first != absent && r.first <= r.last:
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", max(r.first-margin, 0), r.last+margin))
	default:
		return nil
	}
	return &r
}

// narrowRange makes a 206 response, whose scrubbed body is given, answer the range wanted.
func narrowRange(resp *http.Response, body io.Reader, wanted *byteRange, margin int64) (io.Reader, error) {
	errPart := unreadable("it is a part of a body, and not the part that was asked for")
	parts := contentRangePattern.FindStringSubmatch(resp.Header.Get("Content-Range"))
	if parts == nil {
		return nil, errPart
	}
	start, stop, size := number(parts[1]), number(parts[2]), number(parts[3])
	if wanted == nil {
		if start != 0 || stop != size-1 {
			return nil, errPart
		}
		return body, nil
	}

	first, last := wanted.first, stop
	if stop != size-1 {
		last -= margin
	}
	if first == absent {
		first = max(size-wanted.last, 0)
	} else if wanted.last != absent {
		last = min(last, wanted.last)
	}
	dropDigests(resp.Header)
	switch {
	case size != absent && first >= size: // only the margin exists
		resp.StatusCode, resp.Status, resp.ContentLength = http.StatusRequestedRangeNotSatisfiable, "416 Range Not Satisfiable", 0
		resp.Header.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
		resp.Header.Set("Content-Length", "0")
		return http.NoBody, nil
	case start > max(first-margin, 0) || last < first:
		return nil, errPart
	}
	resp.ContentLength = last - first + 1
	resp.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, parts[3]))
	resp.Header.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))

	// The far margin is read too, so that the connection can be kept.
	at := start
	return &pieces{next: func(scratch []byte) ([]byte, error) {
		n, err := body.Read(scratch)
		from, to := min(max(first-at, 0), int64(n)), min(max(last+1-at, 0), int64(n))
		at += int64(n)
		switch {
		case err == nil && at > stop+1:
			err = errPart
		case errors.Is(err, io.EOF) && at <= last:
			err = io.ErrUnexpectedEOF
		}
		return scratch[from:to], err
	}}, nil
}
