package spec

import (
	"cmp"
	"time"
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
