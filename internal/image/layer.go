package image

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a zstd stream can ask for.
const maxWindow = 128 << 20

type layer struct {
	Number int
	// Stored is unknown in an archive of `docker save`. Unpacked is the configuration's diff id.
	Stored, Unpacked v1.Hash `json:",omitzero"`
	// An archive has the layer under path, which is Size bytes at Offset once it is decompressed.
	path         string
	Offset, Size int64
}

func (l layer) unpack(stored io.Reader, into *tree) (err error) {
	defer func() { err = within(fmt.Sprintf("layer %d of the image", l.Number), err) }()
	storedSum, unpackedSum := sha256.New(), sha256.New()
	// Compressed bytes can go on for ever and yield nothing, so they have a budget too.
	plain, err := decompress(io.TeeReader(into.storedBudget.meter(stored), storedSum))
	if err != nil {
		return err
	}
	defer plain.Close()
	archive := io.TeeReader(into.budget.meter(plain), unpackedSum)
	if err := into.apply(archive); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return err
	}
	switch {
	case l.Stored != v1.Hash{} && !matches(storedSum, l.Stored):
		return mismatch(l.Stored.String())
	case !matches(unpackedSum, l.Unpacked):
		return mismatch(l.Unpacked.String())
	}
	return nil
}

func matches(sum hash.Hash, want v1.Hash) bool { return hex.EncodeToString(sum.Sum(nil)) == want.Hex }

const gzipMagic, zstdMagic = "\x1f\x8b\x08", "\x28\xb5\x2f\xfd"

func isCompressed(start []byte) bool {
	return strings.HasPrefix(string(start), gzipMagic) || strings.HasPrefix(string(start), zstdMagic)
}

// decompress goes by the content, as runtimes do, since media types are often wrong.
func decompress(stored io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stored, 256<<10)
	start, err := buffered.Peek(len(zstdMagic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !isCompressed(start):
		return io.NopCloser(buffered), nil
	case string(start) != zstdMagic:
		return gzip.NewReader(buffered)
	}
	decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

// unpackChanges applies what a guest exported, and keeps its whiteouts.
func unpackChanges(changes io.Reader, into *tree) error {
	into.overlay = true
	metered := into.budget.meter(changes)
	// No digest vouches for these bytes, so an archive that stops between two files must not pass for a whole one.
	err := into.apply(readerFunc(func(p []byte) (int, error) {
		n, err := metered.Read(p)
		if n == 0 && errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return n, err
	}))
	if err == nil { // the sender may report a failure last
		_, err = io.Copy(io.Discard, metered)
	}
	return within("the sandbox's changes", err)
}
