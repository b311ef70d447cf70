//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/jobs"
)

const PoolJob = "yurt-base"

// setUpPool runs the stock pool if there is none. One that exists may have
// been edited, so only what the options ask for is changed in it.
func (s *stack) setUpPool(ctx context.Context) error {
	job, _, err := s.nomad.Jobs().Info(PoolJob, query(ctx))
	changed := nomadcall.Status(err) == http.StatusNotFound
	if changed {
		job, err = s.nomad.Jobs().ParseHCL(jobs.Pool, true)
	}
	if err != nil {
		return err
	}
	task := sandboxTask(job)
	if task == nil {
		return fmt.Errorf("the job %s has no task with the driver yurt; purge it, and yurt dev will make it anew", PoolJob)
	}
	if s.Warm != nil && job.Meta["yurt_warm"] != strconv.Itoa(*s.Warm) {
		job.SetMeta("yurt_warm", strconv.Itoa(*s.Warm))
		changed = true
	}
	if s.Template != "" && task.Config["template"] != s.Template {
		task.SetConfig("template", s.Template)
		changed = true
	}
	if s.pool = task; !changed {
		return nil
	}
	_, _, err = s.nomad.Jobs().Register(job, write(ctx))
	return err
}

func sandboxTask(job *nomad.Job) *nomad.Task {
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			if task.Driver == "yurt" {
				return task
			}
		}
	}
	return nil
}

// buildTemplate makes the snapshot that the pool's sandboxes start from. The node
// would make it too, but out of sight, while the user's first command waited.
func (s *stack) buildTemplate(ctx context.Context) error {
	name, _ := s.pool.Config["template"].(string)
	if template.Check(name) != nil {
		return nil // The pool was edited. The node reports what is wrong with it, and the stack must run for it to be mended.
	}
	store := template.NewStore(template.Config{
		SnapshotDir: driver.SnapshotDir(s.dir.nodeDir()), Agent: s.host.agent, VMM: s.host.vmm, UID: sandbox.TemplateUID,
	})
	progress := func(step string) { s.say("%s", step) }
	if shape, ok := guestShape(s.pool); ok {
		_, err := store.Snapshot(ctx, name, shape, template.Room{}, progress)
		return err
	}
	_, err := store.Image(ctx, name, progress)
	return err
}

// guestShape is the size of a pool's guests, if its job spells all of it out.
func guestShape(task *nomad.Task) (shape template.Shape, ok bool) {
	vcpus, _ := task.Config["vcpus"].(float64)
	disk, _ := task.Config["disk_mb"].(float64)
	if vcpus < 1 || disk < 1 || task.Resources == nil || task.Resources.MemoryMB == nil {
		return shape, false
	}
	memory := *task.Resources.MemoryMB
	return template.Shape{VCPUs: int(vcpus), MemoryMiB: sandbox.GuestMiB(memory), DiskMiB: int(disk)}, memory >= sandbox.MinMemoryMB
}

// endSlots has Nomad stop the pools' slots, so that the node revokes their Vault tokens and
// the next start finds no dead ones. It is a courtesy with a time limit: the sweep ends every VM anyway.
// The user's own jobs are left for Nomad to run again, as after a reboot.
func endSlots(ctx context.Context, client *nomad.Client) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	everywhere := nomadcall.Query(ctx, nomad.AllNamespacesNamespace)
	all, _, err := client.Jobs().ListOptions(&nomad.JobListOptions{Fields: &nomad.JobListFields{Meta: true}}, everywhere)
	if err != nil {
		return
	}
	allocs, _, err := client.Allocations().List(everywhere)
	if err != nil {
		return
	}
	stopped := map[string]bool{}
	for _, job := range all {
		// If Nomad has just stopped a sandbox's task, the next start would take a stop of its job for the cause, and end it.
		moving := slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool {
			return a.JobID == job.ID && a.DesiredStatus != nomad.AllocDesiredStatusRun
		})
		if job.Meta["yurt_pool"] == "" || job.ParameterizedJob || job.Status == "dead" || moving {
			continue
		}
		_, _, err := client.Jobs().Deregister(job.ID, false, nomadcall.Write(ctx, job.Namespace))
		stopped[job.ID] = err == nil
	}
	_ = retry(ctx, time.Minute, func(context.Context) error {
		allocs, _, err := client.Allocations().List(everywhere)
		if err != nil {
			return permanentError{err}
		}
		for _, alloc := range allocs {
			if stopped[alloc.JobID] && (alloc.ClientStatus == nomad.AllocClientStatusRunning || alloc.ClientStatus == nomad.AllocClientStatusPending) {
				return errors.New("a sandbox still runs")
			}
		}
		return nil
	})
}
