// Package plugin speaks Nomad's task driver protocol over go-plugin, and offers it as a
// plain Go interface. It stands in for the SDK in Nomad's root module, whose licence
// yurt cannot take, and it knows nothing of VMs.
package plugin

import (
	"context"
	"io"
	"path/filepath"
	"time"
)

// Driver runs tasks for Nomad.
type Driver interface {
	// Configure is also called in throw-away processes, so it must open nothing.
	Configure(Config, Node) error
	// Fingerprint is called from time to time, first when the plugin goes into service.
	Fingerprint(context.Context) Fingerprint
	Events() <-chan Event

	Start(context.Context, Task) error
	// Recover takes back a task, running or not, after a restart of the plugin or of Nomad.
	// It cannot fail, because Nomad would answer by running the task again: Wait tells the loss.
	Recover(task Task, handleVersion int)
	// Wait returns an error if the task ended without an exit status.
	Wait(ctx context.Context, taskID string) (Exit, error)
	// Stop signals the task, and kills it after the timeout. The signal's name may be empty.
	Stop(ctx context.Context, taskID, signal string, timeout time.Duration) error
	Destroy(ctx context.Context, taskID string, force bool) error
	Signal(ctx context.Context, taskID, signal string) error
	Usage(taskID string) (Usage, error)
	Exec(ctx context.Context, taskID string, command Command) (Exit, error)
}

type About struct {
	Name, Version string
	// HandleVersion is stamped on each task's handle, and comes back in Recover.
	HandleVersion int
	// PluginConfig and TaskConfig are structs whose `codec` tags name the HCL that they hold.
	PluginConfig, TaskConfig any
}

// Node is what Nomad tells of the machine.
type Node struct {
	// CoreMHz is what one core counts for in a task's resources.
	CoreMHz int
}

// Health is a driver's fitness to run tasks.
type Health int32

// The values are Nomad's.
const (
	Undetected Health = iota
	Unhealthy
	Healthy
)

// Fingerprint is what the node advertises of the driver.
type Fingerprint struct {
	Health      Health
	Description string
	Attributes  map[string]string
	// Unsettled has a healthy driver asked again as soon as an unhealthy one.
	Unsettled bool
	// Outdated, if set, has the driver asked again as soon as it yields.
	Outdated <-chan struct{}
}

// Task is one start of one task of an allocation.
type Task struct {
	ID, Name, AllocID, JobID, Namespace, NodeID string

	// Config and Env are empty in a recovered task.
	Config Config
	Env    map[string]string
	User   string

	CPUMHz, MemoryMB, MemoryMaxMB int
	// Cores are the CPUs reserved for the task, as in "2,3".
	Cores              string
	Ports              []Port
	HasDevices, HasDNS bool

	AllocDir string
	// Stdout and Stderr are FIFOs. They do not exist if the job turned its logs off.
	Stdout, Stderr string
}

// Dir is the task's directory on the host, which holds local/, secrets/ and private/.
func (t Task) Dir() string { return filepath.Join(t.AllocDir, t.Name) }

// Port is one port of the group's network block.
type Port struct {
	Label, HostIP string
	// To is the port inside the task: HostPort unless the job says otherwise.
	HostPort, To int
}

// Event is a line in the task's history.
type Event struct {
	Task        Task
	Message     string
	Annotations map[string]string
}

// Exit is how a process ended.
type Exit struct {
	Code, Signal int
	OutOfMemory  bool
}

// Usage is what a task has spent so far, and holds now.
type Usage struct {
	CPU time.Duration
	RSS uint64
}

// Command is a process to run beside a task.
type Command struct {
	Argv           []string
	Terminal       bool
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Resize         <-chan Size
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Columns int }
