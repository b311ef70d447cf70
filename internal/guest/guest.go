// Package guest is the host's client of the control service that yurt-guest, the first process
// of every microVM, serves on ControlPort. It also holds what host and guest must agree on:
// addresses, ports and the messages of that service.
//
// The guest is hostile, so the client bounds every reply and trusts none of its text.
// All that runs inside the VM is in the folder agent, which no code of the host imports.
package guest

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

// ModulesDir is where the initramfs holds the kernel modules that the agent loads, in the order of their names.
const ModulesDir = "/yurt-modules"

// An initramfs with RepairDir has the agent check the writable disk before it mounts it.
const (
	// RepairDir holds RepairProgram and, unless that is static, RepairLoader and its libraries.
	RepairDir     = "/yurt-repair"
	RepairProgram = "e2fsck"
	RepairLoader  = "loader"
)
