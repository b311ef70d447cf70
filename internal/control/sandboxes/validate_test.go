package sandboxes

import (
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestBadCreateIsRefusedBeforeAnythingIsTouched(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n) }
	for text, r := range map[string]CreateRequest{
		"timeout is -1s":         {Options: spec.Options{Timeout: -time.Second}},
		"at most 24h":            {Options: spec.Options{Timeout: 25 * time.Hour}},
		"CPUs is 33":             {VCPUs: 33},
		"memory in MiB is 64":    {MemoryMiB: 64},
		"disk in MiB is -1":      {DiskMiB: -1},
		"no empty key":           {Metadata: map[string]string{"": "x"}},
		"bytes as JSON":          {Metadata: map[string]string{"k": strings.Repeat("<", 4000)}},
		"no '=' or NUL":          {Options: spec.Options{Env: map[string]string{"A=hunter2": ""}}},
		"NUL in its value":       {Options: spec.Options{Env: map[string]string{"A": "hunter2\x00"}}},
		"write it to a file":     {Options: spec.Options{Env: map[string]string{"A": "hunter2" + long(spec.MaxEnvValueBytes)}}},
		"environment takes":      {Options: spec.Options{Env: map[string]string{"A": long(1e5), "B": long(1e5), "C": long(1e5), "D": long(1e5), "E": long(1e5), "F": long(1e5)}}},
		"idempotency key":        {IdempotencyKey: long(256)},
		"cannot be the Host":     {Ingress: spec.Ingress{Host: "a\r\nX: y"}},
		"70000 is not a port":    {Ingress: spec.Ingress{TLSPorts: []int{70000}}},
		"belongs to yurt":        {Ingress: spec.Ingress{TLSPorts: []int{49983}}},
		"stored header sets":     {Egress: Egress{Request: policy.Request{Headers: []policy.HeaderRule{{Host: "a.com", Secret: "s"}}}}},
		"network settings":       {Egress: Egress{Note: long(spec.MaxNoteBytes)}},
		"example.com:not-a-port": {Egress: Egress{Request: policy.Request{Allow: []string{"example.com:not-a-port"}}}},
	} {
		// This service has no Nomad and no Vault to touch.
		_, err := new(Service).Create(t.Context(), auth.Caller{}, r)
		if fault.CodeOf(err) != fault.Invalid || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want an error with %q and no value, got %.200v", text, err)
		}
	}
	good := CreateRequest{Options: spec.Options{Timeout: spec.MaxTimeout}, MemoryMiB: spec.MinMemoryMiB, Ingress: spec.Ingress{Host: "localhost:${PORT}"}}
	if err := good.Check(); err != nil {
		t.Error(err)
	}
}
