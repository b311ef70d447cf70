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

	"github.com/yurt-sandbox/yurt/jobs"
)

// PoolJob is the name of a stack's pool.
const PoolJob = "yurt-base"

// setUpPool runs the stock pool if there is none. One that exists may have
// been edited, so only what the options ask for is changed in it.
func (s *stack) setUpPool(ctx context.Context) error {
	job, _, err := s.nomad.Jobs().Info(PoolJob, query(ctx))
	reply, _ := errors.AsType[nomad.UnexpectedResponseError](err)
	changed := reply.StatusCode() == http.StatusNotFound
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

// endSlots has Nomad stop the pools' slots, so that the node revokes their Vault tokens and
// the next start finds no dead ones. It is a courtesy with a time limit: the sweep ends every VM anyway.
// The user's own jobs are left for Nomad to run again, as after a reboot.
func (s *stack) endSlots(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	everywhere := query(ctx)
	everywhere.Namespace = nomad.AllNamespacesNamespace
	all, _, err := s.nomad.Jobs().ListOptions(&nomad.JobListOptions{Fields: &nomad.JobListFields{Meta: true}}, everywhere)
	if err != nil {
		return
	}
	allocs, _, err := s.nomad.Allocations().List(everywhere)
	if err != nil {
		return
	}
	stopped := map[string]bool{}
	for _, job := range all {
		// If Nomad has just stopped a sandbox's task, the next start would take a stop of its job for the cause, and end it.
		moving := slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool {
			return a.JobID == job.ID && a.DesiredStatus != nomad.AllocDesiredStatusRun
		})
		if job.Meta["yurt_pool"] == "" || job.ParameterizedJob || moving {
			continue
		}
		there := write(ctx)
		there.Namespace = job.Namespace
		_, _, err := s.nomad.Jobs().Deregister(job.ID, false, there)
		stopped[job.ID] = err == nil
	}
	_ = retry(ctx, time.Minute, func(context.Context) error {
		allocs, _, err := s.nomad.Allocations().List(everywhere)
		if err != nil {
			return hopeless{err}
		}
		for _, alloc := range allocs {
			if stopped[alloc.JobID] && (alloc.ClientStatus == nomad.AllocClientStatusRunning || alloc.ClientStatus == nomad.AllocClientStatusPending) {
				return errors.New("a sandbox still runs")
			}
		}
		return nil
	})
}
