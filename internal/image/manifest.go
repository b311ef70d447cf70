package image

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

// maxNesting is how many indexes may lead to an image.
const maxNesting = 4

// source holds an image's documents.
type source interface {
	// document returns a manifest, an index or a configuration, unverified.
	document(which v1.Descriptor) ([]byte, error)
}

// manifest is an image's, or an index of them.
type manifest struct {
	SchemaVersion     int
	Config            *v1.Descriptor
	Layers, Manifests []v1.Descriptor
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// resolve follows a manifest or an index to the linux/amd64 image.
func resolve(from source, raw []byte) (*description, error) {
	for range maxNesting + 1 {
		var m manifest
		if err := json.Unmarshal(raw, &m); err != nil {
			return nil, invalid("the image's manifest is not valid; push or save the image again")
		}
		if m.SchemaVersion != 2 {
			return nil, fault.New(fault.Unsupported, "the image's manifest has schema version %d; push it again with a current tool, which writes version 2", m.SchemaVersion)
		}
		if m.Config != nil {
			return m.image(from, digestOf(raw))
		}
		chosen, err := choose(m.Manifests)
		if err != nil {
			return nil, err
		}
		if raw, err = verified(from, chosen); err != nil {
			return nil, err
		}
	}
	return nil, invalid("the image is behind more than %d indexes; name it by its own digest", maxNesting)
}

func (m manifest) image(from source, digest string) (*description, error) {
	config, err := verified(from, *m.Config)
	if err != nil {
		return nil, err
	}
	layers := make([]layer, len(m.Layers))
	for i, stored := range m.Layers {
		if stored.Digest.Algorithm != "sha256" {
			return nil, invalid("layer %d of the image has no SHA-256 digest; build the image again", i+1)
		}
		layers[i] = layer{Stored: stored.Digest, path: blobPath(stored.Digest)}
	}
	return newDescription(digest, config, layers)
}

// choose prefers the plainest linux/amd64 image. An entry with no platform says what it is in its configuration.
func choose(entries []v1.Descriptor) (v1.Descriptor, error) {
	var fitting, unmarked []v1.Descriptor
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			unmarked = append(unmarked, entry)
		case p.OS == "linux" && p.Architecture == "amd64":
			fitting = append(fitting, entry)
		case p.OS != "unknown": // an attestation
			others = append(others, p.String())
		}
	}
	switch {
	case len(fitting) > 0:
		return slices.MinFunc(fitting, func(a, b v1.Descriptor) int { return strings.Compare(a.Platform.Variant, b.Platform.Variant) }), nil
	case slices.ContainsFunc(unmarked, func(d v1.Descriptor) bool { return d.Digest != unmarked[0].Digest }):
		return v1.Descriptor{}, errSeveral
	case len(unmarked) > 0:
		return unmarked[0], nil
	case len(others) > 0:
		return v1.Descriptor{}, wrongPlatform(strings.Join(others, ", "))
	}
	return v1.Descriptor{}, invalid("the index lists no image; push or save the image again")
}

var errSeveral = invalid("there are several images here; save or name only one")

func verified(from source, which v1.Descriptor) ([]byte, error) {
	if which.Digest.Algorithm != "sha256" {
		return nil, invalid("a part of the image has no SHA-256 digest; build the image again")
	}
	data, err := from.document(which)
	if err == nil && digestOf(data) != which.Digest.String() {
		return nil, mismatch(which.Digest.String())
	}
	return data, err
}

func mismatch(digest string) error {
	return invalid("the content does not match its digest %s; push or save the image again", digest)
}

// description is what an image's manifest and configuration say.
type description struct {
	Digest   string
	Settings guest.Settings
	Layers   []layer
}

func newDescription(digest string, rawConfig []byte, layers []layer) (*description, error) {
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
		layers[i].Number, layers[i].Unpacked = i+1, config.RootFS.DiffIDs[i]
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
	return &description{Digest: digest, Settings: settings, Layers: layers}, nil
}

// maxSettings keeps what is stored with each build, and sent to each guest, small.
const maxSettings = 256 << 10

func wrongPlatform(has string) error {
	return fault.New(fault.Unsupported, "the image is for %.200q, and sandboxes run linux/amd64; build it with --platform linux/amd64", has)
}
