package stack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/dev"
	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Node is one Nomad client with its plugin and VMs.
type Node struct {
	ID, Name       string // as Nomad has them
	Dir            string // the plugin's data_dir
	Client, Plugin Part   // for Stack.Kill, Suspend, PID and LogFile

	ownDisk bool
	stack   *Stack
	site    *site // nil unless the node is isolated
}

func newNode(s *Stack, index int) *Node {
	client := NomadClient + Part(dev.Suffix(index))
	return &Node{
		Name: string(client), Dir: filepath.Join(s.DataDir, "node"+dev.Suffix(index)),
		Client: client, Plugin: Plugin + Part(dev.Suffix(index)), stack: s,
	}
}

// NodeOf returns the node on which the API says that a sandbox runs.
func (s *Stack) NodeOf(t testing.TB, sandboxID string) *Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	sandbox, err := s.Client(t).Get(ctx, sandboxID)
	must(t, err)
	i := slices.IndexFunc(s.Nodes, func(n *Node) bool { return n.ID == sandbox.NodeID })
	if i < 0 {
		t.Fatalf("sandbox %s is %s, and on none of the nodes: %q", sandboxID, sandbox.State, sandbox.NodeID)
	}
	return s.Nodes[i]
}

// answers returns nil if the node is ready, and both Nomad and the API could reach it.
func (n *Node) answers() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	query := new(nomad.QueryOptions).WithContext(ctx)
	info, _, err := n.stack.Nomad.Nodes().Info(n.ID, query)
	if err != nil {
		return err
	}
	if info.Status != nomad.NodeStatusReady || info.Drivers["yurt"] == nil {
		return fmt.Errorf("%s is %s, or lacks the driver", n.Name, info.Status)
	}
	if _, err := n.stack.Nomad.Nodes().Stats(n.ID, query); err != nil {
		return err
	}
	return dial(info.Drivers["yurt"].Attributes["driver.yurt.endpoint"])
}

// VMs returns the processes of the node's sandboxes, by the name of each one's directory.
func (n *Node) VMs() map[string][]int { return processesOf(filepath.Join(n.Dir, "sandboxes")) }

// Gateways returns the node's gateway processes, by tenant.
func (n *Node) Gateways() map[string]int {
	gateways := map[string]int{}
	for _, pids := range processesOf(filepath.Join(n.Dir, "gateways")) {
		for _, pid := range pids {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			if args := strings.Split(string(command), "\x00"); len(args) == 4 {
				gateways[args[2]] = pid
			}
		}
	}
	return gateways
}

// processesOf returns, for each entry of dir, the processes in a cgroup that is named after the entry.
func processesOf(dir string) map[string][]int {
	found := map[string][]int{}
	entries, _ := os.ReadDir(dir)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		cgroups, _ := os.ReadFile(process + "/cgroup")
		for _, entry := range entries {
			if strings.Contains(string(cgroups), entry.Name()+"\n") {
				pid, _ := strconv.Atoi(filepath.Base(process))
				found[entry.Name()] = append(found[entry.Name()], pid)
			}
		}
	}
	return found
}

// Die ends the node's client, plugin, gateways and VMs at one instant, as a power cut would.
// It stays dead until Revive is called or the test ends. Its disk is kept.
func (n *Node) Die(t testing.TB) {
	t.Helper()
	s := n.stack
	pids := []int{s.PID(t, n.Client), s.PID(t, n.Plugin)}
	must(t, os.WriteFile(s.downFile(n.Client), nil, 0o600))
	t.Cleanup(func() { n.Revive(t) })
	// Stop them all before killing any, so that none sees another end and reports that.
	for _, pid := range pids {
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
	}
	pids = slices.AppendSeq(pids, maps.Values(n.Gateways()))
	for id, vm := range n.VMs() {
		pids = append(pids, vm...)
		_ = os.Remove("/run/yurt/vms/" + id) // what a host forgets when it restarts
	}
	for _, pid := range pids {
		if err := syscall.Kill(pid, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
			must(t, err)
		}
	}
	awaitEnd(t, pids...)
}

// Revive starts a dead node again, and waits until it is ready.
func (n *Node) Revive(t testing.TB) {
	t.Helper()
	n.stack.Up(t, n.Client)
}

// Partition silently drops all packets between an isolated node and Nomad, Vault, the API and the
// store, until Heal is called or the test ends. Its sandboxes can still reach the Internet.
func (n *Node) Partition(t testing.TB) {
	t.Helper()
	if n.site == nil {
		t.Fatal("only an isolated node can be partitioned: use stack.Cluster")
	}
	must(t, n.site.connect(false))
	t.Cleanup(func() { must(t, n.site.connect(true)) })
}

// Heal ends a partition, and waits until the node is ready.
func (n *Node) Heal(t testing.TB) {
	t.Helper()
	must(t, n.site.connect(true))
	Eventually(t, n.Name+" to be ready", n.answers)
}

// AwaitDown waits until Nomad has given the node up.
func (n *Node) AwaitDown(t testing.TB) {
	t.Helper()
	Eventually(t, "Nomad to miss "+n.Name, func() error {
		info, _, err := n.stack.Nomad.Nodes().Info(n.ID, nil)
		if err == nil && info.Status == nomad.NodeStatusReady {
			return errors.New("it is still ready")
		}
		return err
	})
}

// Preempt runs a system job of priority 80 that needs all the processor time which the node's slots have, until leave is called.
// It waits out an election in Nomad.
func (n *Node) Preempt(t testing.TB) (leave func()) {
	t.Helper()
	Eventually(t, "Nomad to take an urgent job", n.runUrgentJob)
	leave = sync.OnceFunc(func() {
		Eventually(t, "Nomad to stop the urgent job", func() error {
			_, _, err := n.stack.Nomad.Jobs().Deregister("urgent", true, nil)
			return err
		})
	})
	t.Cleanup(leave)
	return leave
}

func (n *Node) runUrgentJob() error {
	api := n.stack.Nomad
	info, _, err := api.Nodes().Info(n.ID, nil)
	if err != nil {
		return err
	}
	allocs, _, err := api.Nodes().Allocations(n.ID, nil)
	if err != nil {
		return err
	}
	mhz := int(info.NodeResources.Cpu.CpuShares)
	for _, alloc := range allocs {
		if *alloc.Job.Type == nomad.JobTypeSystem && alloc.JobID != "urgent" && alloc.DesiredStatus == nomad.AllocDesiredStatusRun && !alloc.ClientTerminalStatus() {
			for _, task := range alloc.AllocatedResources.Tasks {
				mhz -= int(task.Cpu.CpuShares)
			}
		}
	}
	task := nomad.NewTask("vm", "yurt").SetConfig("template", "slim").SetConfig("vcpus", 1).Require(&nomad.Resources{CPU: &mhz, MemoryMB: new(192)})
	job := nomad.NewSystemJob("urgent", "urgent", "", 80).AddTaskGroup(nomad.NewTaskGroup("urgent", 1).AddTask(task))
	_, _, err = api.Jobs().Register(job.Constrain(nomad.NewConstraint("${node.unique.id}", "=", n.ID)), nil)
	return err
}

// mountDisk gives the node's data_dir an ext4 file system of its own, and keeps any link to the shared templates.
func (n *Node) mountDisk(sizeMiB int) error {
	shared, _ := os.Readlink(driver.SnapshotDir(n.Dir))
	if err := looptest.Mount(n.Dir, "ext4", int64(sizeMiB)<<20); err != nil {
		return err
	}
	if n.ownDisk = true; shared == "" {
		return nil
	}
	return os.Symlink(shared, driver.SnapshotDir(n.Dir))
}

// FillDisk takes every free byte of the node's data_dir, as another program might, until free is called
// or the test ends, and so also what the node gives back meanwhile. The node must have a disk of its own, as those of Cluster do.
func (n *Node) FillDisk(t testing.TB) (free func()) {
	t.Helper()
	if !n.ownDisk {
		t.Fatal("only a node's own disk can be filled: use stack.Cluster, or Options.DiskMiB")
	}
	undo, err := looptest.Fill(n.Dir)
	must(t, err)
	fillers := []func() error{undo}
	ctx, stop := context.WithCancel(context.Background())
	var filling sync.WaitGroup
	filling.Go(func() {
		wait.Every(ctx, 20*time.Millisecond, func() {
			if room, _, _ := volume.Usage(n.Dir); room <= 8<<20 {
				return
			}
			if undo, err := looptest.Fill(n.Dir); err != nil {
				t.Error(err)
			} else {
				fillers = append(fillers, undo)
			}
		})
	})
	free = sync.OnceFunc(func() {
		stop()
		filling.Wait()
		for _, undo := range fillers {
			must(t, undo())
		}
	})
	t.Cleanup(free)
	return free
}
