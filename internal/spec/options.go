package spec

import "time"

// Options is what a create asks of the sandbox's node. It goes whole from the request to the node's claim.
// Each field is left out of the JSON when it is zero, so that adding one changes no other request.
type Options struct {
	Timeout time.Duration `json:"timeout,omitzero"`
	// Env goes to the guest and its snapshots, and into no record.
	Env map[string]string `json:"env,omitempty"`
	// Lifecycle changes the pool's.
	Lifecycle LifecycleRequest `json:"lifecycle,omitzero"`
}
