package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// ExportFailure is the trailer in which the reply to RouteExport says why its archive stops short.
const ExportFailure = "Yurt-Failure"

// Export returns a tar, with OCI whiteouts, of every difference between the guest's files and its root disk.
// It lacks what the agent wrote for this one sandbox. The processes are frozen until the tar is read or closed.
// The guest chooses all of it, so the reader must bound it.
func (c *Client) Export(ctx context.Context) (io.ReadCloser, error) {
	response, err := c.send(ctx, RouteExport, struct{}{})
	if err != nil {
		return nil, err
	}
	return exported{response}, nil
}

// exported turns the end of a failed export into an error, since a tar that stops between two files looks whole.
type exported struct{ response *http.Response }

func (e exported) Read(buffer []byte) (int, error) {
	n, err := e.response.Body.Read(buffer)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if failure := e.response.Trailer.Get(ExportFailure); failure != "" {
		return n, fmt.Errorf("guest %s: %s", RouteExport, printable(failure))
	}
	return n, err
}

func (e exported) Close() error { return e.response.Body.Close() }
