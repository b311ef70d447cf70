package driver

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/plugin"
)

type block = map[string]any

func encode(t *testing.T, config block) (raw plugin.Config) {
	t.Helper()
	if err := codec.NewEncoderBytes((*[]byte)(&raw), &codec.MsgpackHandle{}).Encode(config); err != nil {
		t.Fatal(err)
	}
	return raw
}

func TestResourcesSizeTheGuest(t *testing.T) {
	for _, c := range []struct {
		task   plugin.Task
		config block
		want   int
	}{
		{plugin.Task{CPUMHz: 100}, nil, 1},
		{plugin.Task{CPUMHz: 2000}, nil, 1},
		{plugin.Task{CPUMHz: 2001}, nil, 2},
		{plugin.Task{CPUMHz: 500_000}, nil, vmm.MaxVCPUs},
		{plugin.Task{CPUMHz: 6300, Cores: "1,2,5"}, nil, 3},
		{plugin.Task{CPUMHz: 100}, block{"vcpus": 4}, 4},
	} {
		c.task.MemoryMB, c.task.Config = 256, encode(t, c.config)
		spec, _, err := translate(c.task, plugin.Node{CoreMHz: 2000})
		if err != nil || spec.VCPUs != c.want {
			t.Errorf("%d MHz, cores %q, %v: %d vCPUs (%v), want %d", c.task.CPUMHz, c.task.Cores, c.config, spec.VCPUs, err, c.want)
		}
	}
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	pool := map[string]string{poolVariable: "p"}
	for want, c := range map[string]struct {
		task   plugin.Task
		config block
	}{
		"memory_max":           {task: plugin.Task{MemoryMaxMB: 1024}},
		"device block":         {task: plugin.Task{HasDevices: true}},
		"dns block":            {task: plugin.Task{HasDNS: true}},
		"need a command":       {config: block{"args": []string{"x"}}},
		"runs no command":      {task: plugin.Task{Env: pool}, config: block{"command": "x"}},
		"has no user":          {task: plugin.Task{Env: pool, User: "root"}},
		`ports names "http"`:   {config: block{"ports": []string{"http"}}},
		"vcpus is -1":          {config: block{"vcpus": -1}},
		"disk_mb is 1":         {config: block{"disk_mb": 1}},
		"keep one of":          {config: block{"image": "x", "template": "base"}},
		"needs an image":       {config: block{"image_secret": "x"}},
		"never paused":         {config: block{"pause": block{"at_timeout": true}}},
		"remove from_snapshot": {task: plugin.Task{Env: pool}, config: block{"from_snapshot": "x"}},
		"its own template":     {config: block{"from_snapshot": "x", "template": "base"}},
		"with its unit":        {config: block{"snapshots": block{"every": "60"}}},
		"at least 5s":          {config: block{"snapshots": block{"every": "1s"}}},
		"must be whole":        {config: block{"vcpus": "1.5"}},
	} {
		c.task.MemoryMB, c.task.Config = 256, encode(t, c.config)
		if _, _, err := translate(c.task, plugin.Node{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func TestPortsPickFromTheGroup(t *testing.T) {
	offered := []plugin.Port{{Label: "a", HostIP: "::1", HostPort: 1, To: 80}, {Label: "b", HostIP: "::1", HostPort: 2, To: 81}}
	for want, config := range map[string]block{
		"[{[::1]:1 80} {[::1]:2 81}]": {"ports": nil},
		"[{[::1]:2 81}]":              {"ports": []string{"b"}},
		"[]":                          {"ports": []string{}},
	} {
		spec, _, err := translate(plugin.Task{MemoryMB: 256, Ports: offered, Config: encode(t, config)}, plugin.Node{})
		if got := fmt.Sprint(spec.Ports); err != nil || got != want {
			t.Errorf("%v: got %s (%v), want %s", config, got, err, want)
		}
	}
}

func TestTokensStayOutOfTheGuestsEnvironment(t *testing.T) {
	const onFile, inEnv = "a-token-that-is-only-on-file", "a-token-that-is-only-in-env"
	task := plugin.Task{AllocDir: t.TempDir(), Name: "vm", Env: map[string]string{
		"VAULT_TOKEN": inEnv, "NOMAD_TOKEN_other": "x", "NOMAD_SECRETS_DIR": "/secrets",
		"HEADER": "Bearer " + inEnv, "COPY": onFile, "KEPT": "x", "VAULT_ADDR": "https://vault.example",
	}}
	path := filepath.Join(task.Dir(), identityFile)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(onFile+"\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if got, want := slices.Sorted(maps.Keys(guestEnv(task))), []string{"KEPT", "VAULT_ADDR"}; !slices.Equal(got, want) {
		t.Errorf("the guest gets %q, want %q", got, want)
	}
}

func TestPluginConfigMistakesAreNamed(t *testing.T) {
	for want, config := range map[string]block{
		`vmm is "xen"`:           {"vmm": "xen"},
		"absolute":               {"data_dir": "yurt"},
		"set endpoint.advertise": {"endpoint": block{"listen": "0.0.0.0:4650"}},
		"an address and a port":  {"endpoint": block{"listen": "10.0.0.5"}},
		"negative":               {"egress": block{"audit_mb": -1}},
		"disk block":             {"disk": block{"mb_per_second": -1}},
	} {
		if _, err := parsePluginConfig(encode(t, config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
	if config, err := parsePluginConfig(nil); err != nil || config.VMM != "firecracker" {
		t.Errorf("with no config the VMM is %q (%v); only Firecracker may be the default", config.VMM, err)
	}
}

func TestFingerprintTellsAbsentFromBroken(t *testing.T) {
	for health, problem := range map[plugin.Health]error{
		plugin.Undetected: fmt.Errorf("%w: install firecracker", vmm.ErrAbsent),
		plugin.Unhealthy:  errors.New("install mmdebstrap"),
	} {
		if got := fingerprint(findings{problem: problem}); got.Health != health || got.Description != problem.Error() {
			t.Errorf("%v gives %+v", problem, got)
		}
	}
}

func TestAHandleFromANewerPluginIsNotMisread(t *testing.T) {
	d := New(nil)
	d.Recover(plugin.Task{ID: "t"}, handleVersion+1)
	if _, err := d.Wait(t.Context(), "t"); err == nil || !strings.Contains(err.Error(), "newer plugin") {
		t.Errorf("got %v", err)
	}
}
