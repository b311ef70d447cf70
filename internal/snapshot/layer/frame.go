// Package layer reads and writes the large, sparse parts of a snapshot: memory and disks.
//
// A layer is a list of extents, each a piece of a frame. A frame is compressed and then
// sealed, and a pack is frames one after another. What no extent covers is zero.
package layer

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/zstd"
)

const (
	// PageSize is the unit in which changes are found and zeros are left out.
	PageSize = 4096
	// MaxFrame bounds a frame's clear content.
	MaxFrame = 1 << 20
)

// ErrDamaged means that stored bytes are not the ones that were written.
var ErrDamaged = errors.New("the data fails its integrity check")

// Frame locates one frame. Its nonce is its offset, which is unique under its pack's own key.
type Frame struct {
	Pack   string `json:"pack"`
	Offset int64  `json:"offset"`
	Sealed int    `json:"sealed"` // bytes in the pack
	Clear  int    `json:"clear"`  // bytes once opened
}

// NewCompressor returns one for a single goroutine. The seal makes a checksum needless.
//
// zstd's encoders and decoders contain channels, and a channel that is made under testing/synctest may not be used
// outside its bubble. So each save makes its own encoder and each Reader its own decoder, and none is global.
func NewCompressor() *zstd.Encoder {
	compressor, _ := zstd.NewWriter(nil, // it fails only for invalid options
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(MaxFrame), zstd.WithEncoderConcurrency(1))
	return compressor
}

// NewCipher returns AES-256-GCM under one pack's key.
func NewCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

func nonce(offset int64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(offset))
}

// AppendFrame adds clear to the end of a pack.
func AppendFrame(pack []byte, compressor *zstd.Encoder, aead cipher.AEAD, clear []byte) []byte {
	start := len(pack)
	pack = compressor.EncodeAll(clear, pack)
	return aead.Seal(pack[:start], nonce(int64(start)), pack[start:], nil)
}

// open checks and expands a frame into the start of buffer. It overwrites sealed.
func (f Frame) open(decompressor *zstd.Decoder, aead cipher.AEAD, sealed, buffer []byte) ([]byte, error) {
	compressed, err := aead.Open(sealed[:0], nonce(f.Offset), sealed, nil)
	if err != nil {
		return nil, ErrDamaged
	}
	clear, err := decompressor.DecodeAll(compressed, buffer[:0])
	if err != nil || len(clear) != f.Clear {
		return nil, ErrDamaged
	}
	return clear, nil
}
