//go:build linux

package dev

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"text/template"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

//go:embed config/*.hcl
var configFiles embed.FS

var configs = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(configFiles, "config/*.hcl"))

// configData is what the files in config/ are filled with. Root is a plainPath, and needs no quoting.
type configData struct {
	Options
	Part, Root string
	Ports      ports
}

// quotable tells whether Nomad will read quoted text as it was. It parses a plugin's block twice, with two versions of HCL.
func quotable(text string) bool { return !strings.ContainsAny(text, "{}") }

// writeConfigs makes all that the parts read at their start. It runs at every start, so edits to these files do not last.
func (s *stack) writeConfigs() error {
	data := configData{Options: s.Options, Root: s.dir.root, Ports: s.state.Ports}
	data.VMM, data.Store = s.host.vmmInfo.Name, s.store()
	for _, data.Part = range []string{partVault, partServer, partClient} {
		text := bytes.NewBufferString("# yurt dev writes this file at every start.\n\n")
		if err := configs.ExecuteTemplate(text, data.Part+".hcl", data); err != nil {
			return err
		}
		if err := atomicfile.WriteVolatile(s.configFile(data.Part), text.Bytes(), 0o600); err != nil {
			return err
		}
	}
	err := errors.Join(link(s.host.plugin, s.dir.path("plugins", "yurt")), link(s.host.agent, s.dir.path("bin", "yurt-guest")))
	if s.UpstreamCA != "" {
		err = errors.Join(err, link(s.UpstreamCA, s.dir.path("tls", "upstream-ca.pem")))
	}
	return err
}

func (s *stack) configFile(part string) string { return s.dir.path("config", part+".hcl") }

func link(target, path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(canonical(target), path)
}
