// Package image turns OCI images, and the changes that a guest exports, into read-only ext4 disks.
//
// Both are hostile. Their files exist only as a tree in memory and as bytes in a nameless scratch file,
// so no name or link in them ever reaches the host's file system.
package image

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

const (
	// maxDocument bounds a manifest, an index or a configuration.
	maxDocument = 4 << 20
	maxLayers   = 256
)

// Image is a linux/amd64 image whose layers have not been read yet.
type Image struct {
	// Digest is that of the manifest. An archive of `docker save` may have none, and gives the image's id.
	Digest   string
	Settings guest.Settings

	source source
	layers []layer
}

// source holds an image's parts.
type source interface {
	// document returns a manifest, an index or a configuration, unverified.
	document(ctx context.Context, which v1.Descriptor) ([]byte, error)
	// readLayers passes each layer, as it is stored, to read. It may keep a scratch file in dir meanwhile.
	readLayers(ctx context.Context, dir string, layers []layer, read func(layer, io.Reader) error) error
}

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }

// newImage joins a configuration and its layers.
func newImage(from source, digest string, rawConfig []byte, layers []layer) (*Image, error) {
	// v1.ConfigFile would refuse an image for a flaw in a part that is not used, such as a date.
	var config struct {
		OS, Architecture string
		RootFS           v1.RootFS
		Config           struct {
			Env, Entrypoint, Cmd []string
			User, WorkingDir     string
		}
	}
	if err := json.Unmarshal(rawConfig, &config); err != nil {
		return nil, invalid("the image's configuration is not valid; build the image again")
	}
	switch diffs := len(config.RootFS.DiffIDs); {
	case config.OS == "" && diffs == 0:
		return nil, invalid("this is another kind of artifact, and not a container image")
	case config.OS != "linux" || config.Architecture != "amd64":
		return nil, wrongPlatform(config.OS + "/" + config.Architecture)
	case diffs != len(layers):
		return nil, invalid("the image has %d layers, but its configuration lists %d; build it again", len(layers), diffs)
	case diffs > maxLayers:
		return nil, fault.New(fault.TooLarge, "the image has %d layers, and may have %d; merge some", diffs, maxLayers)
	}
	for i := range layers {
		layers[i].number, layers[i].unpacked = i+1, config.RootFS.DiffIDs[i]
	}
	settings := guest.Settings{User: config.Config.User, Entrypoint: config.Config.Entrypoint, Cmd: config.Config.Cmd}
	if config.Config.WorkingDir != "" {
		settings.WorkDir = path.Join("/", config.Config.WorkingDir)
	}
	for _, variable := range config.Config.Env {
		if name, value, set := strings.Cut(variable, "="); set && name != "" {
			if settings.Env == nil {
				settings.Env = map[string]string{}
			}
			settings.Env[name] = value
		}
	}
	if text, _ := json.Marshal(settings); len(text) > maxSettings {
		return nil, fault.New(fault.TooLarge, "the image's environment and command have %d bytes, and may have %d", len(text), maxSettings)
	}
	return &Image{Digest: digest, Settings: settings, source: from, layers: layers}, nil
}

// maxSettings keeps what is stored with each build, and sent to each guest, small.
const maxSettings = 256 << 10

func wrongPlatform(has string) error {
	return fault.New(fault.Unsupported, "the image is for %.200q, and sandboxes run linux/amd64; build it with --platform linux/amd64", has)
}

// WriteDisk applies the layers as a container runtime would, and writes the result to out as ext4.
// limit bounds the disk, and the unpacked layers together. As much again is needed beside out meanwhile.
func (i *Image) WriteDisk(ctx context.Context, out *os.File, limit int64) error {
	return writeDisk(ctx, out, limit, func(t *tree) error {
		return i.source.readLayers(ctx, dirOf(out), i.layers, func(l layer, stored io.Reader) error {
			return l.unpack(ctx, stored, t)
		})
	})
}

// WriteTop writes a tar archive with OCI whiteouts to out, as an ext4 disk that is a lower layer for overlayfs.
func WriteTop(ctx context.Context, changes io.Reader, out *os.File, limit int64) error {
	return writeDisk(ctx, out, limit, func(t *tree) error {
		t.overlay = true
		metered := t.budget.meter(ctx, changes)
		// No digest vouches for these bytes, so an archive that stops between two files must not pass for a whole one.
		err := t.apply(ctx, readerFunc(func(p []byte) (int, error) {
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
	})
}

// within says where a fault was met. Any other error comes from reading, unless it is the host's or the context's.
func within(where string, err error) error {
	if shown, ok := errors.AsType[*fault.Error](err); ok {
		return fault.New(shown.Code, "%s: %s", where, shown.Message)
	}
	if err == nil || isHosts(err) {
		return err
	}
	return invalid("%s: the archive is damaged or cut short (%.200v)", where, err)
}

func isHosts(err error) bool {
	_, ofFile := errors.AsType[*os.PathError](err)
	return ofFile || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
