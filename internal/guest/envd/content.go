package envd

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// ErrorBody is how a call that is plain HTTP fails.
type ErrorBody struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// Read streams a file, which the caller closes. The size is -1 where the guest cannot know it.
func (c *Client) Read(ctx context.Context, user, path string) (content io.ReadCloser, size int64, err error) {
	whole, err := c.ReadRange(ctx, user, path, "")
	return whole.Content, whole.Size, err
}

type Part struct {
	Content io.ReadCloser
	Size    int64  // of Content, or -1
	Range   string // as in Content-Range; empty if Content is the whole file
}

// ErrBadRange means that a range is malformed, or starts past the file's end.
var ErrBadRange = fault.New(fault.Invalid, "the range is malformed, or starts past the file's end")

// ReadRange is Read for the value of a Range header. A file whose size the guest cannot know comes whole.
func (c *Client) ReadRange(ctx context.Context, user, path, byteRange string) (Part, error) {
	response, err := c.do(ctx, http.MethodGet, "/files", user, path, byteRange, nil)
	if err != nil {
		return Part{}, err
	}
	part := Part{Content: response.Body, Size: response.ContentLength}
	if response.StatusCode == http.StatusPartialContent {
		part.Range = guestText(response.Header.Get("Content-Range"))
	}
	return part, nil
}

// Sized is content whose length is known. It is sent as it is, which spares the guest the decoding of chunks.
type Sized struct {
	io.Reader
	Size int64
}

// Write creates or replaces a file, and makes its parents. A failure leaves the old content.
func (c *Client) Write(ctx context.Context, user, path string, content io.Reader) error {
	return c.post(ctx, "/files", user, path, content)
}

// ReadArchive streams a tar archive, with modes and links, which the caller closes. The names of a
// directory's entries are relative to it; anything else is one entry under its base name.
// The guest chooses those names and links, so whoever unpacks them must confine them.
func (c *Client) ReadArchive(ctx context.Context, user, path string) (io.ReadCloser, error) {
	response, err := c.do(ctx, http.MethodGet, "/archive", user, path, "", nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// WriteArchive unpacks a tar archive into dir, which it makes. What it unpacks belongs to user.
func (c *Client) WriteArchive(ctx context.Context, user, dir string, archive io.Reader) error {
	return c.post(ctx, "/archive", user, dir, archive)
}

// ExactHeader asks the calls for archives to keep owners, setuid and the like, and hard links. An agent that can do so sends it back.
const ExactHeader = "Yurt-Exact"

var errNotExact = fault.New(fault.Unsupported, "the sandbox's agent is too old to keep the files' owners; upgrade its node, and build without the cache")

// Exact returns a client whose ReadArchive and WriteArchive keep those, as a copy between guests must.
func (c *Client) Exact() *Client {
	exact := *c
	exact.exact = true
	return &exact
}

func (c *Client) post(ctx context.Context, route, user, path string, body io.Reader) error {
	response, err := c.do(ctx, http.MethodPost, route, user, path, "", body)
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, response.Body, maxEventBytes) // only so that the connection is kept
	return response.Body.Close()
}

func (c *Client) do(ctx context.Context, method, route, user, path, byteRange string, body io.Reader) (*http.Response, error) {
	query := url.Values{"path": {path}}
	if user != "" {
		query.Set("username", user)
	}
	sized, _ := body.(Sized)
	if _, closes := body.(io.Closer); closes {
		body = io.NopCloser(body) // it stays the caller's to close
	}
	request, err := http.NewRequestWithContext(ctx, method, c.baseURL+route+"?"+query.Encode(), body)
	if err != nil {
		return nil, err
	}
	if sized.Size > 0 {
		request.ContentLength = sized.Size
	}
	request.Header.Set("Accept-Encoding", "identity")
	if body != nil {
		request.Header.Set("Content-Type", "application/octet-stream")
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	if c.exact {
		request.Header.Set(ExactHeader, "true")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, unreachable(err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, httpError(response)
	}
	if c.exact && response.Header.Get(ExactHeader) == "" {
		defer response.Body.Close()
		return nil, errNotExact
	}
	return response, nil
}

var httpFaults = map[int]fault.Code{
	http.StatusBadRequest:          fault.Invalid,
	http.StatusUnauthorized:        fault.Invalid, // an unknown user
	http.StatusForbidden:           fault.Forbidden,
	http.StatusNotFound:            fault.NotFound,
	http.StatusConflict:            fault.Conflict,
	http.StatusInsufficientStorage: fault.DiskFull,
}

func httpError(response *http.Response) error {
	if response.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return ErrBadRange
	}
	var body ErrorBody
	if json.NewDecoder(io.LimitReader(response.Body, maxEventBytes)).Decode(&body) != nil || body.Message == "" {
		return protocolError("status %d without a message", response.StatusCode)
	}
	return fault.New(cmp.Or(httpFaults[response.StatusCode], fault.Unavailable), "%s", guestText(body.Message))
}
