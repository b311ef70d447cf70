package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

const (
	stockNamespace = "stock"
	qemuProgram    = "qemu-system-x86_64"
)

const stockConfig = `
name                 = "stock"
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true
ports { http = 14646 }
acl { enabled = true }
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
client {
  enabled                 = true
  servers                 = [%q]
  network_interface       = "lo"
  gc_disk_usage_threshold = 99
  options = {
    "driver.allowlist"     = "raw_exec,qemu"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul"
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
plugin "qemu" {
  config { image_paths = [%q] }
}
plugin "docker" {
  config { endpoint = "unix:///nonexistent/docker.sock" }
}
`

// stockNode is one more client of the stack's Nomad, with Nomad's own drivers and not yurt's.
type stockNode struct {
	speedRig
	dir string
}

func (r speedRig) startStockNode() stockNode {
	n := stockNode{r, r.TempDir()}
	server, err := r.stack.Nomad.Status().Leader()
	r.check(err)
	_, err = r.stack.Nomad.Namespaces().Register(&nomad.Namespace{Name: stockNamespace}, nil)
	r.check(err)
	config := filepath.Join(n.dir, "client.hcl")
	r.check(os.WriteFile(config, fmt.Appendf(nil, stockConfig, filepath.Join(n.dir, "data"), server, n.dir), 0o600))
	// Nomad's driver knows no network namespaces, so its QEMU finds the guest's tap through this.
	if qemu, err := exec.LookPath(qemuProgram); err == nil {
		enter := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] && exec '%s' \"$@\"\nexec nsenter --net='%s/netns' '%[1]s' \"$@\"\n", qemu, n.dir)
		r.check(os.WriteFile(filepath.Join(n.dir, qemuProgram), []byte(enter), 0o755))
	}
	agent := exec.Command("nomad", "agent", "-config", config)
	agent.Env = append(os.Environ(), "PATH="+n.dir+":"+os.Getenv("PATH"))
	r.check(agent.Start())
	r.Cleanup(func() {
		_ = agent.Process.Signal(syscall.SIGTERM)
		_ = agent.Wait()
		mounts, _ := filepath.Glob(filepath.Join(n.dir, "data", "alloc", "*", "*", "*"))
		for _, mount := range mounts { // of tasks that the agent had yet to collect
			_ = syscall.Unmount(mount, syscall.MNT_DETACH)
		}
	})
	stack.Eventually(r, "the stock node to be ready", func() error {
		nodes, _, err := r.stack.Nomad.Nodes().List(nil)
		if !slices.ContainsFunc(nodes, func(node *nomad.NodeListStub) bool {
			return node.Name == "stock" && node.Status == nomad.NodeStatusReady
		}) {
			return errors.Join(errors.New("it is not"), err)
		}
		return nil
	})
	return n
}

// register makes a job like a pool's, with no log collector, and returns what dispatches it.
func (n stockNode) register(driver string, memoryMiB int, config map[string]any) (dispatch func() (stop func())) {
	task := &nomad.Task{
		Name: "task", Driver: driver, Config: config, KillTimeout: new(time.Second),
		Resources: &nomad.Resources{CPU: new(200), MemoryMB: &memoryMiB}, LogConfig: &nomad.LogConfig{Disabled: new(true)},
	}
	job := nomad.NewBatchJob(driver, driver, "global", 50).AddTaskGroup(nomad.NewTaskGroup("group", 1).AddTask(task))
	job.Namespace, job.ParameterizedJob = new(stockNamespace), &nomad.ParameterizedJobConfig{}
	jobs, in := n.stack.Nomad.Jobs(), &nomad.WriteOptions{Namespace: stockNamespace}
	_, _, err := jobs.Register(job, in)
	n.check(err)
	return func() func() {
		child, _, err := jobs.Dispatch(driver, nil, nil, "", in)
		n.check(err)
		return func() {
			_, _, err := jobs.Deregister(child.DispatchedJobID, false, in)
			n.check(err)
			stack.Eventually(n, "the task to end", func() error {
				allocs, _, err := jobs.Allocations(child.DispatchedJobID, true, &nomad.QueryOptions{Namespace: stockNamespace})
				if err == nil && slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool {
					return a.ClientStatus == nomad.AllocClientStatusPending || a.ClientStatus == nomad.AllocClientStatusRunning
				}) {
					return errors.New("it has not")
				}
				return err
			})
		}
	}
}

// dispatchTimer times the way from a dispatch to the start of a task, which only opens a pipe to say that it runs.
func (n stockNode) dispatchTimer() func(*bench.Series) {
	pipe := filepath.Join(n.dir, "started")
	n.check(syscall.Mkfifo(pipe, 0o666))
	dispatch := n.register("raw_exec", 64, map[string]any{"command": "/bin/sh", "args": []string{"-c", `: >"$0"`, pipe}})
	return func(series *bench.Series) {
		n.rest()
		var stop func()
		n.time(series, func(context.Context) error {
			stop = dispatch()
			_, err := os.ReadFile(pipe)
			return err
		})
		stop()
	}
}

// qemuTimer times the way from a dispatch to first output under Nomad's qemu driver. The guest is
// that of booted, with its very command line, less what Nomad sets and yurt's monitor.
func (n stockNode) qemuTimer(booted *bareVM) func(*bench.Series) {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", booted.machine.PID()))
	n.check(err)
	disk, unused := filepath.Join(n.dir, "disk.ext4"), filepath.Join(n.dir, "unused.img")
	n.check(os.WriteFile(unused, make([]byte, 512), 0o600))
	var args []string
	given := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	for i := 1; i < len(given); i++ {
		switch given[i] {
		case "-S":
		case "-name", "-accel", "-m", "-chardev", "-mon", "-serial", "-display", "-runas", "-run-with":
			i++
		default:
			args = append(args, strings.ReplaceAll(given[i], process.Disk(booted.spec), disk))
		}
	}
	dispatch := n.register("qemu", booted.spec.MemoryMiB, map[string]any{
		"image_path": unused, "drive_interface": "none", "accelerator": "tcg", "args": append(args, "-serial", "null"),
	})
	return func(series *bench.Series) {
		vm := booted.of.place()
		defer vm.end()
		link := filepath.Join(n.dir, "netns")
		n.check(errors.Join(os.Symlink(vm.spec.Netns, link), files.FormatDisk(n.ctx(), disk, vm.spec.DiskMiB)))
		n.rest()
		began := time.Now()
		stop := dispatch()
		n.check(vm.control.WaitReady(n.ctx(), nil))
		series.AddTiming(bench.Timing{Took: vm.echo().Sub(began)})
		stop()
		n.check(errors.Join(os.Remove(link), os.Remove(disk)))
	}
}
