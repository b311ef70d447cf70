// Package cgroup gives each VM a control group of its own, under cgroup v1 or v2.
//
// The groups live under "yurt" at the root of the hierarchy and not under
// Nomad's, because a VM outlives the agent and the plugin that started it.
package cgroup

// Limits bounds what a group's processes may use. A zero field sets no limit.
type Limits struct {
	// CPUShares is the group's weight against other VMs, in Nomad's MHz.
	CPUShares int
	// CPUs is the most processor time that the group gets, in cores.
	CPUs float64
	// Cores lists the only processors that the group runs on, such as "2,4-5".
	// Without any, it runs on those that no Nomad job has reserved.
	Cores string
	// MemoryMiB is the most memory that the group holds. It may not swap.
	MemoryMiB int
}
