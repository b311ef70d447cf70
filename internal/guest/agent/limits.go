package agent

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// commandsCgroup holds every process but the agent.
	commandsCgroup = cgroupRoot + "/user"

	mebibyte = 1 << 20
	// agentReserve is the memory kept for the agent's buffers and the kernel's sockets,
	// beside a share that grows with the guest.
	agentReserve = 16 * mebibyte
	// commandsWeight is the commands' joint claim to the CPU, where each thread of the agent has 100.
	commandsWeight = 25
)

type setting struct{ path, value string }

func apply(dir string, settings ...setting) error {
	for _, s := range settings {
		if err := os.WriteFile(dir+"/"+s.path, []byte(s.value), 0); err != nil {
			return err
		}
	}
	return nil
}

func tuneKernel() error {
	err := apply("/proc/sys",
		// An idle guest should not wake, since that costs the host CPU and private pages.
		setting{"vm/stat_interval", "60"},
		setting{"vm/compaction_proactiveness", "0"},
		// Free pages that a processor keeps for itself are never reported to the host. By default they can be an eighth of the memory.
		setting{"vm/percpu_pagelist_high_fraction", "256"},
		// Listing every process at each kill would stall a guest that has a fork bomb.
		setting{"vm/oom_dump_tasks", "0"},
		// The defaults shrink with the memory, and a recursive watch takes one for each directory.
		setting{"fs/inotify/max_user_watches", "65536"},
		setting{"fs/inotify/max_user_instances", "1024"},
		setting{"net/ipv4/ping_group_range", "0 2147483647"},
		setting{"net/ipv4/tcp_slow_start_after_idle", "0"},
	)
	return errors.Join(err,
		// Through package syscall, or the Go runtime would give children the old limit back.
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 65536, Max: 524288}),
		// This limit counts by user, so one command could use up another's share. Cgroups do its job.
		syscall.Setrlimit(unix.RLIMIT_NPROC, &syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
	)
}

// limitCommands makes the commands run out of memory, processes and CPU time before the agent does.
// The agent itself needs no favours that a child could inherit: the kernel never kills PID 1 for memory.
func limitCommands() error {
	memory, err := control.ReadMemory()
	if err != nil {
		return err
	}
	reserve := agentReserve + memory.Total/64
	if memory.Available < 2*reserve {
		return fmt.Errorf("only %d MiB are free after boot; give the sandbox more memory", memory.Available/mebibyte)
	}
	if err := apply(cgroupRoot, setting{"cgroup.subtree_control", "+cpu +cpuset +io +memory +pids"}); err != nil {
		return err
	}
	if err := os.Mkdir(commandsCgroup, 0o755); err != nil {
		return err
	}
	// Killing a process frees no memory that files hold, so they must not be able to take it all.
	limit := memory.Available - reserve
	if err := mountAll(mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_REMOUNT | dataOnly, fmt.Sprint("size=", limit/2)}); err != nil {
		return err
	}
	// At two processes for each MiB, a shell's fork bomb leaves memory for the command that kills it.
	processes := min(max(2*memory.Total/mebibyte, 128), 16384)
	return apply(commandsCgroup,
		setting{"memory.max", strconv.FormatUint(limit, 10)},
		setting{"pids.max", strconv.FormatUint(processes, 10)},
		setting{"cpu.weight", strconv.Itoa(commandsWeight)},
	)
}
