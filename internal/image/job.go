package image

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// job is an order, and all that its reader can reach.
type job struct {
	order
	archive string   // a path, or empty
	out     *os.File // nil if no disk is written
	// open gives a part of the input, as many times as opens says.
	open  func(context.Context, part) (io.ReadCloser, error)
	opens int
}

// run returns once the reader is gone, so that nothing writes to out any more.
func (j job) run(ctx context.Context) (found *description, err error) {
	files := map[int]*os.File{outFD: j.out}
	if j.archive != "" {
		if files[archiveFD], err = os.Open(j.archive); err != nil {
			return nil, err
		}
		defer files[archiveFD].Close()
	}
	if j.out != nil {
		for _, fd := range []int{contentFD, spareFD} {
			if files[fd], err = scratch(j.out); err != nil {
				return nil, explainFull(err)
			}
			defer os.Remove(files[fd].Name())
			defer files[fd].Close()
		}
	}
	err = withReader(ctx, files, func(requests io.Reader, replies io.Writer) (err error) {
		found, err = j.serve(ctx, requests, replies)
		return err
	})
	return found, err
}

// ScratchMark follows a disk's path in the paths of the files that exist beside it while it is written.
// They have names so that the caller can measure them.
const ScratchMark = ".scratch-"

func scratch(beside *os.File) (*os.File, error) {
	return os.CreateTemp(filepath.Dir(beside.Name()), filepath.Base(beside.Name())+ScratchMark)
}

var errNoResult = errors.New("the image's reader ended without a result")

// sentPart is what a reader has been given of the part that it opened last. A reader checks a layer's digest
// only after it has parsed the layer, so other bytes than the image's could take it over and skip that check.
type sentPart struct {
	digest v1.Hash // zero for a guest's changes
	sum    hash.Hash
}

func (p sentPart) matches() bool { return p.digest == v1.Hash{} || matches(p.sum, p.digest) }

// serve answers a reader's requests until it has a result.
func (j job) serve(ctx context.Context, requests io.Reader, replies io.Writer) (*description, error) {
	lines, encoder := bufio.NewScanner(requests), gob.NewEncoder(replies)
	lines.Buffer(nil, maxRequest)
	if !lines.Scan() || encoder.Encode(j.order) != nil {
		return nil, errNoResult
	}
	// Callers act on some codes, so a reader may give only those that parsing can, and those that it was given.
	codes := []fault.Code{fault.Invalid, fault.TooLarge, fault.Unsupported, fault.DiskFull}
	var input io.Reader // nil once it has ended or failed
	var data bytes.Buffer
	var sent sentPart
	for lines.Scan() {
		var r request
		err := json.Unmarshal(lines.Bytes(), &r)
		data.Reset()
		switch {
		case err != nil:
			return nil, fmt.Errorf("the image's reader sent no valid request: %.200v", err) //nolint:errorlint // its text is cut short
		case r.Failed != nil && slices.Contains(codes, r.Failed.Code):
			return nil, r.Failed.err()
		case r.Failed != nil:
			return nil, fmt.Errorf("the image's reader failed: %.500q", r.Failed.Message)
		case (r.Done != nil || r.Open != nil) && !sent.matches():
			return nil, mismatch(sent.digest.String())
		case r.Done != nil:
			return r.Done, nil
		case r.Open != nil && j.opens > 0:
			j.opens--
			var opened io.ReadCloser
			if opened, err = j.open(ctx, *r.Open); err == nil {
				defer opened.Close()
				sent = sentPart{r.Open.Digest, sha256.New()}
				input = io.TeeReader(opened, sent.sum)
			}
		case r.Open == nil && input != nil:
			_, err = io.CopyN(&data, input, chunkSize)
		default:
			return nil, errors.New("the image's reader asked for more than its input")
		}
		if isHosts(err) {
			return nil, err
		}
		reply := chunk{Data: data.Bytes(), End: err == io.EOF} //nolint:errorlint // an error that only wraps it is a failure
		if err != nil {
			input = nil
		}
		if err != nil && !reply.End {
			reply.Failed, codes = failureOf(err), append(codes, fault.CodeOf(err))
		}
		if encoder.Encode(reply) != nil {
			break
		}
	}
	return nil, cmp.Or(lines.Err(), errNoResult)
}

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
