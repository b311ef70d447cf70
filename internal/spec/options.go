// Package spec declares what a caller can ask of a sandbox, and the limits of that. The API and the nodes share these types.
package spec

import (
	"cmp"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Options is what a create asks of the sandbox's node. It goes whole from the request to the node's claim.
// Each field is left out of the JSON when it is zero, so that adding one changes no other request.
type Options struct {
	Timeout time.Duration `json:"timeout,omitzero"`
	// Env goes to the guest and its snapshots, and into no record.
	Env map[string]string `json:"env,omitempty"`
	// Lifecycle changes the pool's.
	Lifecycle LifecycleRequest `json:"lifecycle,omitzero"`
}

// Shape is what a create may choose of a sandbox. A zero field leaves the choice to the pool.
type Shape struct {
	Template  string
	VCPUs     int
	MemoryMiB int
	DiskMiB   int
}

// Or fills in the zero fields of s.
func (s Shape) Or(other Shape) Shape {
	return Shape{
		Template:  cmp.Or(s.Template, other.Template),
		VCPUs:     cmp.Or(s.VCPUs, other.VCPUs),
		MemoryMiB: cmp.Or(s.MemoryMiB, other.MemoryMiB),
		DiskMiB:   cmp.Or(s.DiskMiB, other.DiskMiB),
	}
}

// Ingress says how a sandbox's ports are reached from outside.
type Ingress struct {
	// Private makes every port demand the traffic token.
	Private bool `json:"private,omitempty"`
	// Host replaces the Host header of requests. "${PORT}" in it stands for the port.
	Host string `json:"host,omitempty"`
	// TLSPorts are the ports on which the guest speaks HTTPS. Their certificates are not checked.
	TLSPorts []int `json:"tls_ports,omitempty"`
}

// MaxCreateTime bounds a create, which may have to wait for its template to be built.
const MaxCreateTime = 30 * time.Minute

// FinishTimeout bounds the steps that go on after the caller has left, since stopping halfway is worse.
const FinishTimeout = 30 * time.Second

// The limits of a request. docs/operating/pools.md states them.
const (
	DefaultTimeout = 5 * time.Minute
	MaxTimeout     = 24 * time.Hour
	MaxPageSize    = 100
	MaxForks       = 100
	// A diff lists at most this many files, and stops sooner if their paths are long.
	MaxChanges = 10_000

	// A record must fit in a Nomad Variable, which holds 64 KiB.
	MaxMetadataBytes = 16 << 10
	MaxNoteBytes     = 32 << 10
	MaxPolicyBytes   = 8 << 10
	MaxHeaderSets    = 10
	MaxTLSPorts      = 64
	MaxHostBytes     = 255

	// Linux lets one variable have 128 KiB, and a process as a rule 2 MiB in all.
	MaxEnvValueBytes = 127 << 10
	MaxEnvBytes      = 512 << 10

	MaxIdempotencyKeyBytes = 255

	MaxVCPUs     = 32
	MinMemoryMiB = 192
	MaxMemoryMiB = 256 << 10
	MinDiskMiB   = 64
	MaxDiskMiB   = 256 << 10
)

func CheckTimeout(timeout time.Duration) error {
	if timeout <= 0 || timeout > MaxTimeout {
		return fault.Invalidf("the timeout is %s, and must be more than 0 and at most %s", timeout, MaxTimeout)
	}
	return nil
}

// CheckSize refuses a value that is out of range. It takes 0, which asks for the default.
func CheckSize(what string, value, least, most int) error {
	if value != 0 && (value < least || value > most) {
		return fault.Invalidf("%s is %d, and must be from %d to %d", what, value, least, most)
	}
	return nil
}

func CheckPort(port int) error {
	if port < 1 || port > 65535 {
		return fault.Invalidf("%d is not a port; a port is 1 to 65535", port)
	}
	return nil
}
