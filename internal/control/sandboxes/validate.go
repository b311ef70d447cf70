package sandboxes

import (
	"cmp"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Check refuses a request that is malformed or out of bounds. It looks at no pool, limit or right.
func (r CreateRequest) Check() error {
	if len(r.IdempotencyKey) > spec.MaxIdempotencyKeyBytes {
		return fault.Invalidf("an idempotency key has at most %d bytes", spec.MaxIdempotencyKeyBytes)
	}
	return cmp.Or(
		spec.CheckTimeout(r.Timeout),
		spec.CheckSize("the number of CPUs", r.VCPUs, 1, spec.MaxVCPUs),
		spec.CheckSize("the memory in MiB", r.MemoryMiB, spec.MinMemoryMiB, spec.MaxMemoryMiB),
		spec.CheckSize("the disk in MiB", r.DiskMiB, spec.MinDiskMiB, spec.MaxDiskMiB),
		checkMetadata(r.Metadata),
		checkEnv(r.Env),
		checkIngress(r.Ingress),
		r.Egress.check(),
		spec.Lifecycle{}.With(r.Lifecycle).Validate(),
	)
}

func checkMetadata(metadata map[string]string) error {
	for key, value := range metadata {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fault.Invalidf("metadata must be UTF-8 text with no empty key")
		}
	}
	if size := storedSize(metadata); size > spec.MaxMetadataBytes {
		return fault.Invalidf("the metadata takes %d bytes as JSON, and may take %d", size, spec.MaxMetadataBytes)
	}
	return nil
}

// checkEnv never shows a value, which may be a secret. Nor does it show a bad name, which may be NAME=VALUE.
func checkEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		switch total += len(name) + len(value); {
		case name == "" || len(name) > 255 || strings.ContainsAny(name, "=\x00"):
			return fault.Invalidf("the name of an environment variable has 1 to 255 bytes, and no '=' or NUL")
		case strings.ContainsRune(value, 0):
			return fault.Invalidf("the environment variable %q has a NUL in its value", name)
		case len(value) > spec.MaxEnvValueBytes:
			return fault.Invalidf("the environment variable %q is longer than %d bytes; write it to a file instead", name, spec.MaxEnvValueBytes)
		}
	}
	if total > spec.MaxEnvBytes {
		return fault.Invalidf("the environment takes %d bytes, and may take %d", total, spec.MaxEnvBytes)
	}
	return nil
}

func checkIngress(in spec.Ingress) error {
	if len(in.Host) > spec.MaxHostBytes || !httpguts.ValidHostHeader(strings.ReplaceAll(in.Host, "${PORT}", "1")) {
		return fault.Invalidf("%.64q cannot be the Host of a request", in.Host)
	}
	if len(in.TLSPorts) > spec.MaxTLSPorts {
		return fault.Invalidf("at most %d ports can be marked as HTTPS", spec.MaxTLSPorts)
	}
	for _, port := range in.TLSPorts {
		if err := spec.CheckPort(port); err != nil {
			return err
		}
		if port == guest.EnvdPort {
			return fault.Invalidf("port %d belongs to yurt's agent, which does not speak HTTPS", port)
		}
	}
	return nil
}

func (e Egress) check() error {
	switch {
	case len(e.Headers) > 0: // They would name header sets of the caller's choice.
		return fault.Invalidf("a policy cannot name stored header sets")
	case len(e.HeaderSets) > spec.MaxHeaderSets:
		return fault.Invalidf("at most %d hosts can have header rules", spec.MaxHeaderSets)
	case storedSize(e.Note) > spec.MaxNoteBytes:
		return fault.Invalidf("the network settings may take %d bytes", spec.MaxNoteBytes)
	}
	return e.Validate()
}

func storedSize[T string | map[string]string | policy.Policy](value T) int {
	text, _ := json.Marshal(value) // these always encode
	return len(text)
}
