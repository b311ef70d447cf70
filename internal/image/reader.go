package image

import (
	"encoding/gob"
	"encoding/json"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// caller is the process that started this reader.
type caller struct {
	requests *json.Encoder
	replies  *gob.Decoder
}

// serveCaller is all that a reader does once it is confined.
func serveCaller() error {
	c := caller{json.NewEncoder(os.Stdout), gob.NewDecoder(os.Stdin)}
	var o order
	if err := c.ask(request{}, &o); err != nil {
		return err
	}
	found, err := c.carryOut(o)
	return c.requests.Encode(request{Done: found, Failed: failureOf(err)})
}

func (c caller) carryOut(o order) (*description, error) {
	switch o.Task {
	case describeManifest:
		return resolve(c, o.Manifest)
	case describeArchive:
		return readArchive(os.NewFile(archiveFD, "archive"))
	}
	return &description{}, writeDisk(os.NewFile(outFD, "disk"), os.NewFile(contentFD, "content"), o.Limit, func(into *tree) error {
		switch o.Task {
		case writeArchived:
			return unpackArchived(os.NewFile(archiveFD, "archive"), os.NewFile(spareFD, "expanded archive"), o.Layers, into)
		case writeChanges:
			changes, err := c.open(part{})
			if err != nil {
				return err
			}
			return unpackChanges(changes, into)
		}
		for _, l := range o.Layers {
			stored, err := c.open(part{Digest: l.Stored})
			if err != nil {
				return err
			}
			if err := l.unpack(stored, into); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c caller) ask(r request, reply any) error {
	if err := c.requests.Encode(r); err != nil {
		return err
	}
	return c.replies.Decode(reply)
}

// open ends the reading of the part before.
func (c caller) open(which part) (io.Reader, error) {
	var last chunk
	if err := c.ask(request{Open: &which}, &last); err != nil {
		return nil, err
	}
	return readerFunc(func(p []byte) (int, error) {
		for len(last.Data) == 0 {
			if last.End {
				return 0, io.EOF
			} else if last.Failed != nil {
				return 0, last.Failed.err()
			}
			if err := c.ask(request{}, &last); err != nil {
				return 0, err
			}
		}
		n := copy(p, last.Data)
		last.Data = last.Data[n:]
		return n, nil
	}), last.Failed.err()
}

func (c caller) document(which v1.Descriptor) ([]byte, error) {
	body, err := c.open(part{Digest: which.Digest, IsManifest: which.MediaType.IsIndex() || which.MediaType.IsImage()})
	if err != nil {
		return nil, err
	}
	return io.ReadAll(body)
}

// budget is what is left of something that an archive must not use without end.
type budget struct {
	left  int64
	spent error
}

func newBudget(limit int64, format string, args ...any) *budget {
	return &budget{left: limit, spent: fault.New(fault.TooLarge, format, args...)}
}

func byteBudget(limit int64) *budget { return &budget{left: limit, spent: tooLarge(limit)} }

func tooLarge(limit int64) error {
	size := fmt.Sprintf("%d MiB", limit>>20)
	if limit%(1<<30) == 0 {
		size = fmt.Sprintf("%d GiB", limit>>30)
	}
	return fault.New(fault.TooLarge, "the files are over the limit of %s when unpacked; leave some out", size)
}

func (b *budget) take(n int64) error {
	if n > b.left {
		b.left = -1
		return b.spent
	}
	b.left -= n
	return nil
}

func (b *budget) meter(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if err := b.take(int64(n)); err != nil {
			return 0, err
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
