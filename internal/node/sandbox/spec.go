package sandbox

import (
	"cmp"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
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

// overheadMB is the part of a sandbox's memory that its guest does not get. The host's and KVM's page tables
// are charged to the VM too, about 4 MiB for each GiB, and OverheadMB covers only those of a small guest.
func overheadMB(memoryMB int) int { return OverheadMB + max(0, memoryMB-1024)/128 }

// GuestMiB is the memory of the guest that is booted for a sandbox of that size.
func GuestMiB(memoryMB int) int { return memoryMB - overheadMB(memoryMB) }

// guestMiB stays what it was when the guest was booted, through every snapshot.
func (r Record) guestMiB() int { return cmp.Or(r.GuestMiB, r.Spec.MemoryMB-OverheadMB) }

// memoryLimitMiB is the sandbox's size, or a little more for a guest that was booted with less overhead.
func (r Record) memoryLimitMiB() int { return r.guestMiB() + overheadMB(r.Spec.MemoryMB) }

// guestMiB is the memory of the VM that starts from the snapshot.
func (s *source) guestMiB() int {
	if s.diskOnly {
		return GuestMiB(s.Machine.MemoryMB)
	}
	return int(s.Memory.Size() >> 20)
}

func (r Record) shape() template.Shape {
	return template.Shape{VCPUs: r.Spec.VCPUs, MemoryMiB: r.guestMiB(), DiskMiB: r.Spec.DiskMB}
}

// vmmCPUs is the processor time that the VMM's devices get on top of the guest's.
const vmmCPUs = 0.5

func (r Record) limits() cgroup.Limits {
	return cgroup.Limits{CPUShares: r.Spec.CPUMHz, CPUs: float64(r.Spec.VCPUs) + vmmCPUs, Cores: r.Spec.Cores, MemoryMiB: r.memoryLimitMiB()}
}

// machine says what a snapshot of the VM depends on.
func (r Record) machine() snapshot.Machine {
	t := r.Template
	return snapshot.Machine{
		Pool: r.Spec.Pool, Template: r.Spec.Template, VCPUs: r.Spec.VCPUs, MemoryMB: r.Spec.MemoryMB, DiskMB: r.Spec.DiskMB,
		Image: t.ImageID + t.TopID, VMM: t.VMM.Name, VMMVersion: t.VMM.Version, CPU: t.VMM.CPU, HostKernel: vmm.HostKernel(),
	}
}
