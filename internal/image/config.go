package image

import (
	"encoding/json"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

// description is what an image's manifest and configuration say.
type description struct {
	Digest   string
	Settings guest.Settings
	Layers   []layer
}

// newDescription joins a configuration and its layers.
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
