package image

import (
	"bufio"
	"context"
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
	number int
	// stored is unknown in an archive of `docker save`. unpacked is the configuration's diff id.
	stored, unpacked v1.Hash
	// path is where an archive has the layer.
	path string
}

func (l layer) unpack(ctx context.Context, stored io.Reader, into *tree) (err error) {
	defer func() { err = within(fmt.Sprintf("layer %d of the image", l.number), err) }()
	storedSum, unpackedSum := sha256.New(), sha256.New()
	// Compressed bytes can go on for ever and yield nothing, so they have a budget too.
	plain, err := decompress(io.TeeReader(into.storedBudget.meter(ctx, stored), storedSum))
	if err != nil {
		return err
	}
	defer plain.Close()
	archive := io.TeeReader(into.budget.meter(ctx, plain), unpackedSum)
	if err := into.apply(ctx, archive); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return err
	}
	switch {
	case l.stored != v1.Hash{} && !matches(storedSum, l.stored):
		return mismatch(l.stored.String())
	case !matches(unpackedSum, l.unpacked):
		return mismatch(l.unpacked.String())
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
