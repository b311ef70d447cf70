package sandbox

import (
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	// OverheadMB is the least part of a sandbox's memory that goes to its VMM.
	OverheadMB = 64
	// MinMemoryMB leaves the guest enough to boot and run a shell.
	MinMemoryMB = OverheadMB + 128
)

// Spec is what a sandbox is made from. It is stored, so it holds no secret.
type Spec struct {
	Tenant  string `json:"tenant"`
	JobID   string `json:"job_id"`
	AllocID string `json:"alloc_id"`
	Task    string `json:"task"`
	// OwnerDir exists for as long as the allocation does.
	OwnerDir string `json:"owner_dir"`

	// Pool is set for a slot, which waits for a claim.
	Pool     string `json:"pool,omitempty"`
	Revision string `json:"revision,omitempty"`

	// Template is a built-in one, NAME[:TAG], or a build's id. Build, if set, is what the API has resolved it to.
	Template string `json:"template"`
	Build    string `json:"build,omitempty"`
	// Image takes the place of a template, and ImageSecret names the login for its registry.
	Image       string `json:"image,omitempty"`
	ImageSecret string `json:"image_secret,omitempty"`

	VCPUs    int    `json:"vcpus"`
	CPUMHz   int    `json:"cpu_mhz"`
	Cores    string `json:"cores,omitempty"`
	MemoryMB int    `json:"memory_mb"`
	DiskMB   int    `json:"disk_mb"`

	// Egress is the widest policy that the sandbox may have.
	Egress policy.Policy `json:"egress"`
	// IdentityFile holds the JWT with which the gateway logs in to Vault, if the job has one.
	IdentityFile string `json:"identity_file,omitempty"`
	Ports        []Port `json:"ports,omitempty"`

	// KeyIdentityFile holds the JWT with which the node uses the tenant's key, if the job has one.
	KeyIdentityFile string         `json:"key_identity_file,omitempty"`
	Lifecycle       spec.Lifecycle `json:"lifecycle,omitzero"`
	// RecoverAfter is the length of its lease. That is renewed with the Nomad token and socket in SecretsDir.
	RecoverAfter time.Duration `json:"recover_after,omitempty"`
	SecretsDir   string        `json:"secrets_dir,omitempty"`
	NodeID       string        `json:"node_id,omitempty"`
	// FromSnapshot is the id or name of the snapshot that a job's own sandbox starts from, in place of Template.
	FromSnapshot string `json:"from_snapshot,omitempty"`

	// User runs the command, and owns the copy of LocalDir.
	User string `json:"user,omitempty"`
	// LocalDir is copied to the guest's /local.
	LocalDir string `json:"local_dir,omitempty"`
	// Stdout and Stderr are the FIFOs that take the command's output, if anyone reads it.
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
}

// Port leads a TCP address of the host to a port on the guest's localhost.
type Port struct {
	Listen string `json:"listen"`
	To     int    `json:"to"`
}

// Workload goes to the guest, and into no record.
type Workload struct {
	Env map[string]string
	// Command ends the sandbox when it exits. Without one the sandbox runs until it is stopped.
	Command *guest.Task
}

// Outcome is how a sandbox ended.
type Outcome struct {
	guest.Exit
	// Why is set for an end that the sandbox's history shows.
	Why lifecycle.Reason `json:"why,omitempty"`
	// Reason is set unless the command simply exited.
	Reason string `json:"reason,omitempty"`
	// Failed marks an end that nobody asked for. It has no exit status.
	Failed bool `json:"failed,omitempty"`
}
