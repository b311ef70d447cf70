package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	MaxUploadBytes = 8 << 30
	// MaxUploadsBytes is for all of a tenant's together.
	MaxUploadsBytes = 32 << 30

	partBytes = 4 << 20
)

// Upload is a file that builds read. It is stored in parts, and its note is written last.
type Upload struct {
	// Batch starts the names of its parts. It is random, so an upload that is replaced is never mixed with the new one.
	Batch string `json:"batch"`
	Parts int    `json:"parts"`
	Size  int64  `json:"size"`
	// Digest is "sha256:" and hex digits. It is the note's sealed part.
	Digest string `json:"-"`
}

func (u Upload) part(n int) string { return fmt.Sprintf("%s%s-%d", partsFolder, u.Batch, n) }

// PutUpload stores content under a name, whole or not at all. If digest is given, the content must have it.
func (s *Safe) PutUpload(ctx context.Context, name, digest string, content io.Reader) (Upload, error) {
	if err := s.Check(ctx); err != nil {
		return Upload{}, err
	}
	u := Upload{Batch: random(26)}
	err := s.putParts(ctx, &u, content)
	if err == nil && digest != "" && u.Digest != digest {
		err = fault.New(fault.Invalid, "the upload has the digest %s, and was sent as %s; it may have changed while it was read", u.Digest, digest)
	}
	if err == nil {
		return u, seal(ctx, s, uploadsFolder+s.blind(name), u, []byte(u.Digest))
	}
	for n := range u.Parts {
		if s.repo.objects.remove(context.WithoutCancel(ctx), u.part(n)) != nil {
			break // the rest expire
		}
	}
	return Upload{}, err
}

func (s *Safe) putParts(ctx context.Context, u *Upload, content io.Reader) error {
	others, err := s.repo.objects.list(ctx, partsFolder, "")
	if err != nil {
		return err
	}
	room := int64(MaxUploadsBytes)
	for _, part := range others {
		room -= part.Size
	}
	sum, buffer := sha256.New(), make([]byte, partBytes)
	for ended := false; !ended; {
		size, err := fill(buffer, content)
		ended = errors.Is(err, io.EOF)
		switch u.Size += int64(size); {
		case err != nil && !ended:
			return fault.Wrap(err, fault.Invalid, "the upload was cut short; send it again")
		case u.Size > MaxUploadBytes:
			return fault.New(fault.TooLarge, "an upload may have %d GiB; leave files out with .dockerignore", MaxUploadBytes>>30)
		case u.Size > room:
			return fault.New(fault.TooLarge, "the tenant's uploads may have %d GiB in all; each expires when no build has used it for %d days", MaxUploadsBytes>>30, keepUnusedDays)
		}
		sum.Write(buffer[:size])
		if err := seal(ctx, s, u.part(u.Parts), struct{}{}, buffer[:size]); err != nil {
			return err
		}
		u.Parts++
	}
	u.Digest = "sha256:" + hex.EncodeToString(sum.Sum(nil))
	return nil
}

// fill is io.ReadFull that tells the content's end from a body that broke off.
func fill(buffer []byte, content io.Reader) (size int, err error) {
	for size < len(buffer) && err == nil {
		var n int
		n, err = content.Read(buffer[size:])
		size += n
	}
	return size, err
}

// FindUpload also counts as a use. A damaged upload counts as missing, so that it is sent again.
func (s *Safe) FindUpload(ctx context.Context, name string) (_ Upload, found bool, _ error) {
	name = s.blind(name)
	u, digest, found, err := unseal[Upload](ctx, s, uploadsFolder+name)
	if !found {
		return Upload{}, false, unlessDamaged(err)
	}
	u.Digest = string(digest)
	return u, true, s.repo.Builds.use(ctx, name)
}

// OpenUpload reads one part at a time.
func (s *Safe) OpenUpload(ctx context.Context, u Upload) io.Reader {
	var next int
	var left []byte
	return readerFunc(func(to []byte) (int, error) {
		for len(left) == 0 {
			if next == u.Parts {
				return 0, io.EOF
			}
			_, part, found, err := unseal[struct{}](ctx, s, u.part(next))
			if !found {
				return 0, cmp.Or(err, fault.New(fault.Conflict, "an upload was replaced while the build ran; build again"))
			}
			left, next = part, next+1
		}
		n := copy(to, left)
		left = left[n:]
		return n, nil
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(to []byte) (int, error) { return f(to) }
