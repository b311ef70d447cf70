//go:build linux

package dev

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

//go:embed config/*.hcl
var configFiles embed.FS

var configs = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(configFiles, "config/*.hcl"))

// configData is what the files in config/ are filled with. Root is a plainPath, and needs no quoting.
type configData struct {
	Options
	Part, Root string
	Addr       string // where the part listens
	Ports      ports  // the node's own, in a client's file
	Node       devNode
	Server     ServerPorts // the server's own, in a server's file
	Servers    []ServerPorts
}

// quotable tells whether Nomad will read quoted text as it was. It parses a plugin's block twice, with two versions of HCL.
func quotable(text string) bool { return !strings.ContainsAny(text, "{}") }

// writeConfigs makes all that the parts read at their start. It runs at every start, so edits to these files do not last.
func (s *stack) writeConfigs() error {
	data := configData{Options: s.Options, Root: s.dir.root, Addr: "127.0.0.1", Ports: s.state.Ports}
	data.VMM, data.Store = s.host.vmmInfo.Name, s.store()
	data.Servers = s.state.Ports.servers()
	err := link(s.host.agent, s.dir.path("bin", "yurt-guest"))
	for index, server := range data.Servers {
		data.Server = server
		err = errors.Join(err, s.dir.writeConfig(partVault, Suffix(index), data), s.dir.writeConfig(partServer, Suffix(index), data))
	}
	for _, data.Node = range s.nodes() {
		data.Addr, data.Ports.nodePorts = data.Node.Addr, data.Node.ports
		err = errors.Join(err, s.dir.writeConfig(partClient, data.Node.Suffix, data), s.dir.prepareNode(data.Node, s.host.plugin))
	}
	if s.UpstreamCA != "" {
		err = errors.Join(err, link(s.UpstreamCA, s.dir.path("tls", "upstream-ca.pem")))
	}
	return err
}

func (d *dataDir) writeConfig(kind, suffix string, data configData) error {
	data.Part = kind + suffix
	text := bytes.NewBufferString("# yurt dev writes this file at every start.\n\n")
	if err := configs.ExecuteTemplate(text, kind+".hcl", data); err != nil {
		return err
	}
	return atomicfile.WriteVolatile(d.configFile(data.Part), text.Bytes(), 0o600)
}

func link(target, path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(canonical(target), path)
}

// prepareNode links the plugin, and the first node's booted templates: one machine need not boot each once for every node.
func (d *dataDir) prepareNode(n devNode, plugin string) error {
	plugins := d.path("plugins" + n.Suffix)
	if err := errors.Join(os.MkdirAll(plugins, 0o700), link(plugin, filepath.Join(plugins, "yurt"))); err != nil || n.Suffix == "" {
		return err
	}
	shared, own := driver.SnapshotDir(d.nodeDir()), driver.SnapshotDir(d.nodeDir()+n.Suffix)
	if err := errors.Join(os.MkdirAll(shared, 0o700), os.MkdirAll(filepath.Dir(own), 0o700)); err != nil {
		return err
	}
	if err := os.Symlink(shared, own); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
