// Package guest is the host's client of the control service that yurt-guest, the first process
// of every microVM, serves on ControlPort. It also holds what host and guest must agree on:
// addresses, ports and the messages of that service.
//
// The guest is hostile, so the client bounds every reply and trusts none of its text.
// All that runs inside the VM is in the folder agent, which no code of the host imports.
package guest

import "time"

// Every sandbox has the same link, alone in its own network namespace, so a
// restored snapshot needs no new addresses. These values live on inside snapshots.
const (
	// HostAddr is the host's end of the link: the guest's default gateway and DNS server,
	// and the only peer that the agent talks to.
	HostAddr = "192.0.0.1"
	// Addr is the guest's end of the link.
	Addr = "192.0.0.2"
	// PrefixLen is the length of the link's network prefix.
	PrefixLen = 29

	// HostMAC is the hardware address of the host's end.
	HostMAC = "02:79:75:72:74:01"
	// MAC is the hardware address of the guest's end.
	MAC = "02:79:75:72:74:02"
)

const (
	// ControlPort serves yurt's own calls. Only the node may reach it.
	ControlPort = 49982
	// EnvdPort serves E2B's envd protocol.
	EnvdPort = 49983
)

func IsAgentPort(port int) bool { return port == ControlPort || port == EnvdPort }

// DefaultUser runs the commands of a template that has this account and names no other.
const DefaultUser = "user"

// EnvFile has the sandbox's environment as a JSON object, for a template's start command, which began without it.
// It is in memory, so that no export or diff has it and a full disk does not matter.
const EnvFile = "/dev/yurt/env.json"

// ToolsDir has the programs that the agent is too, each under its own name, and the disk with the kernel's modules.
// A link to it is the agent's, and no part of a template.
const ToolsDir = "/dev/.yurt"

// ModulesDir is where the initramfs holds the kernel modules that the agent loads, in the order of their names.
const ModulesDir = "/yurt-modules"

// ModulesVariable, as an argument of the kernel, tells the agent that the guest's last disk has the kernel's other modules.
const ModulesVariable = "YURT_MODULES"

// An initramfs with RepairDir has the agent check the writable disk before it mounts it.
const (
	// RepairDir holds RepairProgram and, unless that is static, RepairLoader and its libraries.
	RepairDir     = "/yurt-repair"
	RepairProgram = "e2fsck"
	RepairLoader  = "loader"
)

// Version is the version of the control protocol. Old agents live on inside snapshots, so the
// protocol is a stored format: fields and routes may be added, and never changed or removed.
const Version = 1

// The routes of the control service. Each takes a POST with a JSON body.
const (
	RoutePing       = "/v1/ping"
	RouteWarm       = "/v1/warm"
	RoutePrepare    = "/v1/prepare"
	RouteClaim      = "/v1/claim"
	RouteAddEnv     = "/v1/env"
	RouteMetrics    = "/v1/metrics"
	RouteDial       = "/v1/dial"
	RouteStartTask  = "/v1/task/start"
	RouteSignalTask = "/v1/task/signal"
	RouteReadTask   = "/v1/task/read"
	RouteQuiesce    = "/v1/quiesce"
	RouteWake       = "/v1/wake"
	RouteInventory  = "/v1/inventory"
	RouteExport     = "/v1/export"
	RouteConfigure  = "/v1/configure"
	RouteLaunch     = "/v1/launch"
	RouteFlush      = "/v1/flush"
)

// MaxTaskChunk is the most that one ReadTask returns of each stream.
const MaxTaskChunk = 256 << 10

// Identity is what sets one clone of a snapshot apart from the others.
type Identity struct {
	Hostname string `json:"hostname"`
	// Entropy reseeds the kernel's random generator. It must be at least MinEntropy fresh, random bytes.
	Entropy []byte `json:"entropy"`
	// CA holds the PEM certificates to trust beside the public ones. It may be empty.
	CA []byte `json:"ca,omitempty"`
}

// MinEntropy is the size of the key of the kernel's random generator.
const MinEntropy = 32

// Metrics is the guest's own account of its load. Sizes are in bytes.
type Metrics struct {
	CPUCount       int     `json:"cpu_count"`
	CPUUsedPercent float64 `json:"cpu_used_percent"` // of all CPUs, since the call before
	MemoryTotal    uint64  `json:"memory_total"`
	MemoryUsed     uint64  `json:"memory_used"`
	MemoryCache    uint64  `json:"memory_cache"`
	DiskTotal      uint64  `json:"disk_total"`
	DiskUsed       uint64  `json:"disk_used"`
	// Attached counts the envd calls under way, such as the stream of a command's output.
	Attached int `json:"attached,omitempty"`
}

// Rebirth is what a guest must know when it starts from a snapshot, before its processes go on.
type Rebirth struct {
	Identity
	// Fork gives the guest Hostname and a new machine id, and disowns its task. Otherwise it stays who it was.
	Fork bool              `json:"fork,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
}

// Task is the one command whose life is a Nomad task's. It gets the sandbox's environment.
type Task struct {
	Command string   `json:"command"`
	Args    []string `json:"args,omitempty"`
	User    string   `json:"user,omitempty"` // the template's if empty
	Dir     string   `json:"dir,omitempty"`  // the template's, or the user's home, if empty
}

// TaskOutput is what the task wrote from the requested offsets on.
type TaskOutput struct {
	Stdout []byte `json:"-"`
	Stderr []byte `json:"-"`
	// Exit is set once the task has ended and no output follows this.
	Exit *Exit `json:"exit,omitempty"`
}

type Exit struct {
	Code   int  `json:"code"`             // 128 plus Signal if a signal ended it
	Signal int  `json:"signal,omitempty"` // 0 if it exited by itself
	OOM    bool `json:"oom,omitempty"`    // the guest's kernel killed it, or a child, for want of memory
}

// The messages on the wire. Only this client and the agent use them.
type (
	Hello struct {
		Version int `json:"version"`
	}
	PrepareRequest struct {
		Identity
		Now time.Time `json:"now"`
	}
	// EnvRequest is the body of RouteAddEnv and, with the time, of RouteClaim.
	EnvRequest struct {
		Env map[string]string `json:"env,omitempty"`
		Now time.Time         `json:"now,omitzero"`
	}
	// WakeRequest is the body of RouteWake and, with the time alone, of RouteQuiesce.
	WakeRequest struct {
		Now     time.Time `json:"now"`
		Rebirth *Rebirth  `json:"rebirth,omitempty"`
	}
	// DialRequest is the body of RouteDial. After a 101 reply the connection carries the port's bytes.
	DialRequest struct {
		Port int `json:"port"`
	}
	SignalRequest struct {
		Signal int `json:"signal"`
	}
	ReadRequest struct {
		StdoutOffset int64 `json:"stdout_offset"`
		StderrOffset int64 `json:"stderr_offset"`
	}
	// ReadHeader is the first line of the reply to RouteReadTask. The two streams' bytes
	// follow it raw, since encoding them would cost the guest more than sending them.
	ReadHeader struct {
		StdoutLen int   `json:"stdout_len"`
		StderrLen int   `json:"stderr_len"`
		Exit      *Exit `json:"exit,omitempty"`
	}
)
