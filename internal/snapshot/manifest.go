package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// header is a manifest's first line, which is in clear. The sealed body follows its checksum.
type header struct {
	Version int `json:"version"`
	Info
	// Key is the data key that the body is sealed under.
	Key string `json:"key"`
	// Packs are all that the snapshot needs, so a restore never walks a chain.
	Packs []string `json:"packs"`
}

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
	digest string
}

// Has reports whether the snapshot has a layer of that name.
func (m *Manifest) Has(layer string) bool { return m.layers[layer].Size > 0 }

func (m *Manifest) packNames() []string { return slices.Sorted(maps.Keys(m.packs)) }

func (m *Manifest) seal(compressor *zstd.Encoder, keyID string, key []byte) ([]byte, error) {
	b := body{Packs: m.packs, Layers: map[string][]byte{}, Extra: m.Extra}
	for name, l := range m.layers {
		b.Layers[name], _ = l.MarshalBinary() // it cannot fail
	}
	clear, err := json.Marshal(b)
	if err != nil {
		return nil, err
	}
	return sealObject(key, header{Version: Version, Info: m.Info, Key: keyID, Packs: m.packNames()}, compressor.EncodeAll(clear, nil))
}

// sealedManifest is a manifest of which all is checked that can be without a key.
type sealedManifest struct {
	header
	line, body []byte
}

// readManifest takes the object's name. That is the snapshot's id, and for a base or a build also a dot and a random part.
func (s *Snapshots) readManifest(ctx context.Context, name string, withBody bool) (m sealedManifest, err error) {
	id := idOf(name)
	m.line, m.body, err = s.objects.read(ctx, manifestsFolder+name, &m.header, withBody)
	switch _, otherVersion := errors.AsType[versionError](err); {
	case errors.Is(err, fs.ErrNotExist):
		err = NotFound(id)
	case errors.Is(err, errChecksum):
		err = errDamaged(id, errors.New("its manifest fails its checksum"))
	case otherVersion:
		err = fault.New(fault.Unsupported, "snapshot %s cannot be read: %v", id, err)
	case err == nil && m.ID != id:
		err = errDamaged(id, errors.New("its manifest is another's"))
	case err == nil:
		return m, nil
	}
	return sealedManifest{}, errStore(err)
}

func idOf(manifest string) string {
	id, _, _ := strings.Cut(manifest, ".")
	return id
}

func (s *Snapshots) readHeader(ctx context.Context, name string) (header, error) {
	m, err := s.readManifest(ctx, name, false)
	return m.header, err
}

// manifestName finds the newest copy of a base or a build. Nodes that race to store one each write their own,
// because the collector relies on manifests that never change.
func (s *Snapshots) manifestName(ctx context.Context, id string) (string, error) {
	if ofSandbox(id) {
		return id, nil
	} else if !ValidID(id) {
		return "", NotFound(id)
	}
	copies, err := s.copies(ctx, id+".")
	if len(copies) == 0 {
		return "", cmp.Or(err, NotFound(id))
	}
	return slices.MaxFunc(copies, func(a, b bucket.Object) int { return a.Modified.Compare(b.Modified) }).Key, nil
}

// copies lists the manifests of bases or builds whose names start so, and that are not deleted.
func (s *Snapshots) copies(ctx context.Context, start string) (_ []bucket.Object, err error) {
	var marked map[string]bool
	if SandboxOf(start) == buildOwner {
		if marked, err = s.objects.keysIn(ctx, deletedFolder, start); err != nil {
			return nil, err
		}
	}
	copies, err := s.objects.list(ctx, manifestsFolder, start)
	return slices.DeleteFunc(copies, func(o bucket.Object) bool { return marked[o.Key] }), err
}

func (s sealedManifest) open(key []byte) (*Manifest, error) {
	compressed, whole := openObject(key, s.line, s.body)
	if !whole {
		return nil, errors.New("its manifest fails its integrity check")
	}
	decompressor, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(4*maxObject), zstd.WithDecoderConcurrency(1)) // it fails only for invalid options
	clear, err := decompressor.DecodeAll(compressed, nil)
	if err != nil {
		return nil, err
	}
	var b body
	if err := json.Unmarshal(clear, &b); err != nil {
		return nil, err
	}
	m := &Manifest{Info: s.Info, Extra: b.Extra, packs: b.Packs, layers: map[string]layer.Layer{}}
	for name, encoded := range b.Layers {
		var l layer.Layer
		if err := l.UnmarshalBinary(encoded); err != nil {
			return nil, err
		}
		m.layers[name] = l
	}
	return m, nil
}
