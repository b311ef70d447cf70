package image

import (
	"errors"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// A reader sends requests on its standard output, and each gets one reply on its standard input: an order first, and then chunks.
// Requests are lines of JSON, which can be bounded, since a reader may have been taken over. Replies are gobs.

const (
	maxRequest = 4 * maxSettings
	chunkSize  = 256 << 10
)

// The descriptors that a reader inherits. Those that its task does not need are closed.
const (
	programFD = 3 + iota
	archiveFD
	outFD
	contentFD
	spareFD
)

type task int

const (
	describeManifest task = iota
	describeArchive
	writePulled
	writeArchived
	writeChanges
)

type order struct {
	Task     task
	Manifest []byte
	Layers   []layer
	Limit    int64
}

// request with no field set asks for the next reply.
type request struct {
	// Open makes a part the one that chunks come from. Its reply has no data.
	Open *part `json:",omitempty"`
	// Either of these ends the reader's work.
	Done   *description `json:",omitempty"`
	Failed *failure     `json:",omitempty"`
}

// part names a document or a layer in a registry. A guest's changes need no name.
type part struct {
	Digest     v1.Hash `json:",omitzero"`
	IsManifest bool
}

type chunk struct {
	Data []byte
	// What follows the data, if there is no more.
	End    bool
	Failed *failure
}

// failure is an error on its way to the other process.
type failure struct {
	Code    fault.Code // empty if the error is no fault
	Message string
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	if shown, ok := errors.AsType[*fault.Error](explainFull(err)); ok {
		return &failure{shown.Code, shown.Message}
	}
	return &failure{Message: err.Error()}
}

func (f *failure) err() error {
	switch {
	case f == nil:
		return nil
	case f.Code == "":
		return errors.New(f.Message)
	}
	return fault.New(f.Code, "%s", f.Message)
}

func explainFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fault.Wrap(err, fault.DiskFull, "the node has no room to unpack the files; free some of its disk")
	}
	return err
}
