package service

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// The limits of a request. docs/pools.md states them.
const (
	DefaultTimeout = 5 * time.Minute
	MaxTimeout     = 24 * time.Hour
	MaxPageSize    = 100
	MaxForks       = 100
	// A diff lists at most this many files, and stops sooner if their paths are long.
	MaxChanges     = 10_000
	maxChangeBytes = 4 << 20

	// A record must fit in a Nomad Variable, which holds 64 KiB.
	maxMetadataBytes = 16 << 10
	maxNoteBytes     = 32 << 10
	maxPolicyBytes   = 8 << 10
	maxHeaderSets    = 10
	maxTLSPorts      = 64
	maxHostBytes     = 255

	// Linux lets one variable have 128 KiB, and a process as a rule 2 MiB in all.
	maxEnvValueBytes = 127 << 10
	maxEnvBytes      = 512 << 10

	maxIdempotencyKeyBytes = 255

	maxVCPUs     = 32
	minMemoryMiB = 192
	maxMemoryMiB = 256 << 10
	minDiskMiB   = 64
	maxDiskMiB   = 256 << 10
)

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }

func (r CreateRequest) check() error {
	if len(r.IdempotencyKey) > maxIdempotencyKeyBytes {
		return invalid("an idempotency key has at most %d bytes", maxIdempotencyKeyBytes)
	}
	return cmp.Or(
		checkTimeout(r.Timeout),
		checkSize("the number of CPUs", r.VCPUs, 1, maxVCPUs),
		checkSize("the memory in MiB", r.MemoryMiB, minMemoryMiB, maxMemoryMiB),
		checkSize("the disk in MiB", r.DiskMiB, minDiskMiB, maxDiskMiB),
		checkMetadata(r.Metadata),
		checkEnv(r.Env),
		checkIngress(r.Ingress),
		r.Egress.check(),
		node.Lifecycle{}.With(r.Lifecycle).Validate(),
	)
}

func checkTimeout(timeout time.Duration) error {
	if timeout <= 0 || timeout > MaxTimeout {
		return invalid("the timeout is %s, and must be more than 0 and at most %s", timeout, MaxTimeout)
	}
	return nil
}

func checkSize(what string, value, least, most int) error {
	if value != 0 && (value < least || value > most) {
		return invalid("%s is %d, and must be from %d to %d", what, value, least, most)
	}
	return nil
}

func checkMetadata(metadata map[string]string) error {
	for key, value := range metadata {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return invalid("metadata must be UTF-8 text with no empty key")
		}
	}
	if size := storedSize(metadata); size > maxMetadataBytes {
		return invalid("the metadata takes %d bytes as JSON, and may take %d", size, maxMetadataBytes)
	}
	return nil
}

// checkEnv never shows a value, which may be a secret. Nor does it show a bad name, which may be NAME=VALUE.
func checkEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		switch total += len(name) + len(value); {
		case name == "" || len(name) > 255 || strings.ContainsAny(name, "=\x00"):
			return invalid("the name of an environment variable has 1 to 255 bytes, and no '=' or NUL")
		case strings.ContainsRune(value, 0):
			return invalid("the environment variable %q has a NUL in its value", name)
		case len(value) > maxEnvValueBytes:
			return invalid("the environment variable %q is longer than %d bytes; write it to a file instead", name, maxEnvValueBytes)
		}
	}
	if total > maxEnvBytes {
		return invalid("the environment takes %d bytes, and may take %d", total, maxEnvBytes)
	}
	return nil
}

func checkIngress(in Ingress) error {
	if len(in.Host) > maxHostBytes || !httpguts.ValidHostHeader(strings.ReplaceAll(in.Host, "${PORT}", "1")) {
		return invalid("%.64q cannot be the Host of a request", in.Host)
	}
	if len(in.TLSPorts) > maxTLSPorts {
		return invalid("at most %d ports can be marked as HTTPS", maxTLSPorts)
	}
	for _, port := range in.TLSPorts {
		if err := checkPort(port); err != nil {
			return err
		}
		if port == guest.EnvdPort {
			return invalid("port %d belongs to yurt's agent, which does not speak HTTPS", port)
		}
	}
	return nil
}

func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return invalid("%d is not a port; a port is 1 to 65535", port)
	}
	return nil
}

func (e Egress) check() error {
	switch {
	case len(e.Headers) > 0: // They would name header sets of the caller's choice.
		return invalid("a policy cannot name stored header sets")
	case len(e.HeaderSets) > maxHeaderSets:
		return invalid("at most %d hosts can have header rules", maxHeaderSets)
	case storedSize(e.Note) > maxNoteBytes:
		return invalid("the network settings may take %d bytes", maxNoteBytes)
	}
	return e.Validate()
}

func storedSize[T string | map[string]string | policy.Policy](value T) int {
	text, _ := json.Marshal(value) // these always encode
	return len(text)
}
