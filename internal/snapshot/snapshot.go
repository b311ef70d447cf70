// Package snapshot is the encrypted, incremental store of sandboxes' memory and disks.
// docs/internals/snapshot-format.md describes what it writes.
//
// A Repository is one tenant's part of the store: its Snapshots, the Markers of its sandboxes, and its Builds. With that alone
// the API lists, names and collects snapshots, and can read none. A node adds the tenant's Keyring, and saves and loads
// through a Lineage. The API encrypts what it stores itself, such as builds' logs, through a Safe.
//
// The package also runs under testing/synctest, where waiting for a sync.Mutex stops the clock. So no mutex is locked
// during a call to the Bucket or the Wrapper.
package snapshot

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Version is the format of every object in the store.
const Version = 1

// Kind says why a snapshot was taken.
type Kind string

const (
	Manual     Kind = "manual"
	Rolling    Kind = "rolling"
	Pause      Kind = "pause"
	Fork       Kind = "fork"
	Checkpoint Kind = "checkpoint"
	// Undo is the state that a rewind left behind.
	Undo Kind = "undo"
	// Crash is the disk of a VM that died. It has no memory, so it is booted.
	Crash Kind = "crash"
	// Base is a template's data, stored once for all the snapshots that grow from it. It belongs to no sandbox.
	Base Kind = "base"
	// Template is a build: the read-only disks and the settings of one version of a template. It belongs to no sandbox.
	Template Kind = "template"
	// Step is what a build had made after one of its steps. It is a cache entry, which no user sees.
	Step Kind = "step"
)

// The layers of a sandbox's snapshot.
const (
	Devices = "devices"
	Memory  = "memory"
	Disk    = "disk"
	// Root is the template's read-only disk.
	Root = "root"
	// Top is the read-only disk with all that a build changed of Root.
	Top = "top"
	// Modules is the read-only disk with the kernel's modules, where Root lacks them.
	Modules = "modules"
)

// Info describes a snapshot. It is stored in clear, and sealed together with the rest.
type Info struct {
	ID      string    `json:"id"`
	Sandbox string    `json:"sandbox,omitempty"`
	Parent  string    `json:"parent,omitempty"` // the snapshot that the sandbox last took or started from
	Kind    Kind      `json:"kind"`
	Time    time.Time `json:"time"`
	// Generation is that of the VM that took it.
	Generation int `json:"generation,omitempty"`
	// Kept snapshots stay until they are deleted. The others are thinned, and the sandbox's Ending says when they go.
	Kept bool `json:"kept,omitempty"`
	// Owner is the API key that asked for a kept snapshot, if that key is limited to its own sandboxes.
	Owner string `json:"owner,omitempty"`
	// DiskOnly marks one that was asked to leave out the memory and the devices.
	DiskOnly bool `json:"disk_only,omitempty"`
	// Stored is the bytes of data that this snapshot added to the store.
	Stored  int64   `json:"stored"`
	Machine Machine `json:"machine"`
}

// HasMemory is false for a snapshot that can only be booted.
func (i Info) HasMemory() bool { return !i.DiskOnly && i.Kind != Crash }

// Machine is what a node must offer to load a snapshot.
type Machine struct {
	Pool       string `json:"pool,omitempty"`
	Template   string `json:"template"`
	Image      string `json:"image,omitempty"` // the build of the template
	VCPUs      int    `json:"vcpus"`
	MemoryMB   int    `json:"memory_mb"` // the task's
	DiskMB     int    `json:"disk_mb"`
	VMM        string `json:"vmm"`
	VMMVersion string `json:"vmm_version"`
	CPU        string `json:"cpu"`
	// HostKernel only makes a node preferred, since other kernels may load the snapshot too. The first release did not record it.
	HostKernel string `json:"host_kernel,omitempty"`
}

const baseOwner = "base"

const sandboxPattern = `i[a-z0-9]{20}`

var (
	sandboxForm = regexp.MustCompile(`^` + sandboxPattern + `$`)
	idForm      = regexp.MustCompile(`^(` + sandboxPattern + `|base|build)-[a-z0-9]{8,64}$`)
	nameForm    = regexp.MustCompile(`^[a-z0-9][a-z0-9._:/-]{0,79}$`)
)

// ValidID reports whether text has the form of a snapshot's id: its sandbox's, a hyphen and a random part.
func ValidID(text string) bool { return idForm.MatchString(text) }

func ValidSandbox(text string) bool { return sandboxForm.MatchString(text) }

func CheckName(text string) error {
	if !nameForm.MatchString(text) || ValidID(text) {
		return fault.New(fault.Invalid, "%.100q cannot name a snapshot; use up to 80 lower-case letters, digits and . _ : / -, and not the form of an id", text)
	}
	return nil
}

// SandboxOf returns the id of the sandbox that took a snapshot.
func SandboxOf(id string) string {
	sandbox, _, _ := strings.Cut(id, "-")
	return sandbox
}

// ofSandbox is ValidID without the bases and the builds.
func ofSandbox(id string) bool { return ValidID(id) && SandboxOf(id) != baseOwner && !IsBuild(id) }

func random(length int) string { return strings.ToLower(rand.Text()[:length]) }

// NotFound is the error for a snapshot that does not exist, or not for the caller.
func NotFound(id string) error {
	return fault.New(fault.SnapshotNotFound, "there is no snapshot %.100q; it may have been deleted, thinned, or gone with its sandbox", id)
}

func errDamaged(id string, cause error) error {
	return fault.New(fault.SnapshotDamaged, "snapshot %s is damaged (%v); use another snapshot, or restore the store's object from a backup", id, cause)
}

func errStore(cause error) error {
	if cause == nil || fault.CodeOf(cause) != fault.Internal {
		return cause
	}
	return fault.Wrap(cause, fault.Unavailable, "the snapshot store is not available, or is full; try again once it is back")
}

// Platform names what a node must have to load the snapshot, and so is equal for two machines
// that can load each other's. A VMM loads what its own patch releases saved.
func (m Machine) Platform() string {
	return fmt.Sprintf("%s %s on %s", m.VMM, m.VMMVersion[:max(0, strings.LastIndex(m.VMMVersion, "."))], m.CPU)
}

func unlessDamaged(err error) error {
	if fault.CodeOf(err) == fault.SnapshotDamaged {
		return nil
	}
	return err
}
