package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Files is a sandbox's file system. A relative path starts at the user's home.
type Files struct {
	api      *transport
	id, user string
}

// Files returns a sandbox's files. What is made belongs to user, or if that is empty to the template's.
func (c *Client) Files(id, user string) Files { return Files{c.api, id, user} }

func (f Files) request(method, route, path string, more ...any) request {
	query := queryOf(append(more, "user", f.user)...)
	query.Set("path", path)
	return request{method: method, path: sandboxPath(f.id, "/files"+route), query: query}
}

func (f Files) download(ctx context.Context, route, path string) (io.ReadCloser, error) {
	response, err := f.api.open(ctx, f.request(http.MethodGet, route, path))
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// Read streams a file, which the caller closes.
func (f Files) Read(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.download(ctx, "", path)
}

// Write creates or replaces a file, and makes its parents.
func (f Files) Write(ctx context.Context, path string, content io.Reader) error {
	r := f.request(http.MethodPut, "", path)
	r.body = content
	return f.api.do(ctx, r)
}

// ReadArchive streams a directory as a tar archive, which the caller closes.
// The guest chooses its names and links, so whoever unpacks it must confine them.
func (f Files) ReadArchive(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.download(ctx, "/archive", path)
}

// WriteArchive unpacks a tar archive into dir, which it makes.
func (f Files) WriteArchive(ctx context.Context, dir string, archive io.Reader) error {
	r := f.request(http.MethodPut, "/archive", dir)
	r.body, r.header = archive, http.Header{"Content-Type": {"application/x-tar"}}
	return f.api.do(ctx, r)
}

// Stat describes a path.
func (f Files) Stat(ctx context.Context, path string) (model.File, error) {
	return fetch[model.File](ctx, f.api, f.request(http.MethodGet, "/stat", path))
}

// List describes what a directory holds, depth levels down.
func (f Files) List(ctx context.Context, path string, depth int) ([]model.File, error) {
	list, err := fetch[model.FileList](ctx, f.api, f.request(http.MethodGet, "/list", path, "depth", strconv.Itoa(depth)))
	return list.Files, err
}

// MakeDir makes a directory and its parents, unless it exists.
func (f Files) MakeDir(ctx context.Context, path string) (model.File, error) {
	return fetch[model.File](ctx, f.api, f.request(http.MethodPost, "/mkdir", path))
}

// Move renames a file or directory.
func (f Files) Move(ctx context.Context, from, to string) (model.File, error) {
	return fetch[model.File](ctx, f.api, f.request(http.MethodPost, "/move", from, "to", to))
}

// Remove deletes a path and all that is under it. A missing path is no error.
func (f Files) Remove(ctx context.Context, path string) error {
	return f.api.do(ctx, f.request(http.MethodDelete, "", path))
}

// Sign returns a URL that reads, or writes, one file without a key.
func (f Files) Sign(ctx context.Context, path string, write bool, lifetime time.Duration) (model.SignedURL, error) {
	return fetch[model.SignedURL](ctx, f.api, f.request(http.MethodPost, "/sign", path,
		"write", strconv.FormatBool(write), "expires_in_seconds", strconv.Itoa(int(lifetime/time.Second))))
}

// Watcher reports the changes in a directory.
type Watcher struct{ events events }

// Watch returns once the directory is being watched.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	stream, err := f.api.openEvents(ctx, f.request(http.MethodGet, "/watch", path, "recursive", strconv.FormatBool(recursive)))
	if err != nil {
		return nil, err
	}
	return &Watcher{stream}, nil
}

// Next waits for the next change.
func (w *Watcher) Next() (model.FileEvent, error) {
	for {
		var event model.FileEvent
		if err := w.events.read(&event); err != nil {
			return event, err
		}
		if event.Error != nil {
			return event, event.Error
		}
		if event.Type != model.EventStart && event.Type != model.EventKeepalive {
			return event, nil
		}
	}
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.events.body.Close() }
