package snapshot

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	"github.com/klauspost/compress/zstd"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// A manifest is a line of JSON in clear, a line with that line's CRC-32, and the sealed body.
// The CRC is for the collector, which has no key and must not act on a damaged list of packs.

// header is a manifest's clear part.
type header struct {
	Version int `json:"version"`
	Info
	// Key is the data key that the body is sealed under.
	Key string `json:"key"`
	// Packs are all that the snapshot needs, so a restore never walks a chain.
	Packs []string `json:"packs"`
}

// pack is what a reader must know of a pack.
type pack struct {
	Key    string `json:"key"`
	Size   int64  `json:"size"`
	Clear  int64  `json:"clear"` // bytes in all its frames
	SHA256 []byte `json:"sha256"`
}

// body is a manifest's sealed part, as JSON.
type body struct {
	Packs  map[string]pack   `json:"packs"`
	Layers map[string][]byte `json:"layers"`
	Extra  json.RawMessage   `json:"extra,omitempty"`
}

// Manifest is a snapshot, opened. It is never changed once made.
type Manifest struct {
	Info
	// Extra is what the sandbox that took it needs in order to go on.
	Extra json.RawMessage

	packs  map[string]pack
	layers map[string]layer.Layer
}

// Neither constructor fails with fixed, valid options.
var (
	bodyCompressor, _   = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	bodyDecompressor, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(4*maxObject))
)

func manifestCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func checksum(line []byte) []byte {
	return strconv.AppendUint(nil, uint64(crc32.ChecksumIEEE(line)), 10)
}

func (m *Manifest) packNames() []string { return slices.Sorted(maps.Keys(m.packs)) }

func (m *Manifest) seal(keyID string, key []byte) ([]byte, error) {
	b := body{Packs: m.packs, Layers: map[string][]byte{}, Extra: m.Extra}
	for name, l := range m.layers {
		b.Layers[name], _ = l.MarshalBinary() // it cannot fail
	}
	line, headerErr := json.Marshal(header{Version: Version, Info: m.Info, Key: keyID, Packs: m.packNames()})
	clear, bodyErr := json.Marshal(b)
	aead, err := manifestCipher(key)
	if err = errors.Join(headerErr, bodyErr, err); err != nil {
		return nil, err
	}
	return bytes.Join([][]byte{line, checksum(line), aead.Seal(nil, nil, bodyCompressor.EncodeAll(clear, nil), line)}, []byte("\n")), nil
}

// readManifest checks what can be checked without a key.
func (s *Shelf) readManifest(ctx context.Context, id string) (h header, line, sealed []byte, err error) {
	if !ValidID(id) {
		return h, nil, nil, errNotFound(id)
	}
	data, err := s.read(ctx, manifestsFolder+id)
	if errors.Is(err, fs.ErrNotExist) {
		return h, nil, nil, errNotFound(id)
	} else if err != nil {
		return h, nil, nil, errStore(err)
	}
	parts := bytes.SplitN(data, []byte("\n"), 3)
	if len(parts) != 3 || !bytes.Equal(parts[1], checksum(parts[0])) {
		return h, nil, nil, errDamaged(id, errors.New("its manifest fails its checksum"))
	}
	err = json.Unmarshal(parts[0], &h)
	if h.Version != Version {
		return h, nil, nil, fault.New(fault.Unsupported, "snapshot %s cannot be read: %v", id, errVersion(h.Version))
	}
	if err != nil || h.ID != id {
		return h, nil, nil, errDamaged(id, errors.New("its manifest is another's"))
	}
	return h, parts[0], parts[2], nil
}

func openManifest(h header, line, sealed, key []byte) (*Manifest, error) {
	aead, err := manifestCipher(key)
	if err != nil {
		return nil, err
	}
	compressed, err := aead.Open(nil, nil, sealed, line)
	if err != nil {
		return nil, errors.New("its manifest fails its integrity check")
	}
	clear, err := bodyDecompressor.DecodeAll(compressed, nil)
	if err != nil {
		return nil, err
	}
	var b body
	if err := json.Unmarshal(clear, &b); err != nil {
		return nil, err
	}
	m := &Manifest{Info: h.Info, Extra: b.Extra, packs: b.Packs, layers: map[string]layer.Layer{}}
	for name, encoded := range b.Layers {
		var l layer.Layer
		if err := l.UnmarshalBinary(encoded); err != nil {
			return nil, err
		}
		m.layers[name] = l
	}
	return m, nil
}
