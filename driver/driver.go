// Package driver runs Nomad tasks as sandboxes. It translates and checks; package node does the work.
package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/logfifo"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/version"
	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/plugin"
)

const (
	// handleVersion 1 holds only the task: its allocation and name lead to the sandbox's record.
	handleVersion = 1
	eventBuffer   = 256
	// defaultStopSignal is what Nomad documents for a task with no kill_signal.
	defaultStopSignal = "SIGINT"
)

func About() plugin.About {
	return plugin.About{Name: "yurt", Version: version.String(), HandleVersion: handleVersion, PluginConfig: pluginConfig{}, TaskConfig: taskConfig{}}
}

// Driver implements plugin.Driver.
type Driver struct {
	log      *slog.Logger
	events   chan plugin.Event
	services *nodeServices

	attendance attendance

	mu      sync.Mutex
	machine plugin.Node
	tasks   map[string]plugin.Task // by Nomad's id
	// unreadable holds the versions of the recovered handles that are newer than this plugin.
	unreadable map[string]int
	nodeTasks  map[string]*nodeTask // by Nomad's id; they are not among tasks
}

func New(log *slog.Logger) *Driver {
	return &Driver{
		log: log, events: make(chan plugin.Event, eventBuffer), services: &nodeServices{log: log},
		tasks: map[string]plugin.Task{}, unreadable: map[string]int{}, nodeTasks: map[string]*nodeTask{},
	}
}

func (d *Driver) Configure(raw plugin.Config, machine plugin.Node) error {
	config, err := parsePluginConfig(raw)
	if err != nil {
		return err
	}
	d.services.configure(config)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.machine = machine
	return nil
}

func (d *Driver) Events() <-chan plugin.Event { return d.events }

// emit drops events while nobody reads them, rather than block a sandbox.
func (d *Driver) emit(event plugin.Event) {
	wait.TrySend(d.events, event)
}

func (d *Driver) announcer(task plugin.Task) func(sandboxID, message string) {
	return func(sandboxID, message string) {
		d.emit(plugin.Event{Task: task, Message: message, Annotations: map[string]string{"sandbox_id": sandboxID}})
	}
}

func (d *Driver) Start(ctx context.Context, task plugin.Task) (err error) {
	defer d.attendance.attend(taskKey{task.AllocID, task.Name})()
	defer func() {
		if err != nil && ctx.Err() == nil { // else Nomad waits two seconds for each stream before it reports the failure
			logfifo.End(task.Stdout, task.Stderr)
		}
	}()
	var config taskConfig
	if task.Config.Decode(&config) == nil && config.Node != nil {
		return d.startNodeTask(task, config)
	}
	n, err := d.services.openNode()
	if err != nil {
		return err
	}
	d.mu.Lock()
	machine := d.machine
	d.mu.Unlock()
	spec, work, err := translate(task, machine)
	if err != nil {
		return err
	}
	task.Env, task.Config = nil, nil // they may hold tokens, and have served
	s, err := n.Start(spec, work, d.announcer(task))
	if err != nil {
		return err
	}
	if err := s.Ready(ctx); err != nil {
		// If it is Nomad that went away, the sandbox carries on and Nomad's next start finds it.
		outcome, interrupted := s.Wait(ctx)
		if interrupted != nil {
			return err
		}
		// A slot that was retired before it was ready has not failed, and must not make its pool back off.
		if outcome.Failed {
			return errors.Join(fault.Tagged(err), s.Collect())
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks[task.ID] = task
	return nil
}

func (d *Driver) Recover(task plugin.Task, version int) {
	if d.recoverNodeTask(task) {
		return
	}
	d.mu.Lock()
	d.tasks[task.ID] = task
	if version > handleVersion {
		d.unreadable[task.ID] = version
	}
	d.mu.Unlock()
	if s, err := d.sandbox(task.ID); err == nil {
		s.AnnounceTo(d.announcer(task))
	}
}

var errLost = errors.New("the node has no trace of the task's sandbox; it was restarted, or yurt's data_dir was changed or emptied")

func (d *Driver) sandbox(taskID string) (*sandbox.Sandbox, error) {
	if d.nodeTask(taskID) != nil {
		return nil, errNoSandbox
	}
	d.mu.Lock()
	task, known := d.tasks[taskID]
	version := d.unreadable[taskID]
	d.mu.Unlock()
	if !known {
		return nil, fmt.Errorf("task not found for given id: %s", taskID)
	}
	if version != 0 {
		return nil, fmt.Errorf("the task's handle has version %d and this plugin reads up to %d; install the newer plugin again", version, handleVersion)
	}
	n, err := d.services.openNode()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errClosed, err)
	}
	if s := n.Find(task.AllocID, task.Name); s != nil {
		return s, nil
	}
	return nil, errLost
}

// errClosed means that the node's sandboxes are out of reach for now. Their VMs may well be running.
var errClosed = errors.New("cannot reach the node's sandboxes")

func (d *Driver) Wait(ctx context.Context, taskID string) (plugin.Exit, error) {
	if t := d.nodeTask(taskID); t != nil {
		return plugin.Exit{}, wait.Until(ctx, t.ended)
	}
	d.mu.Lock()
	task := d.tasks[taskID]
	d.mu.Unlock()
	defer d.attendance.attend(taskKey{task.AllocID, task.Name})()
	s, err := d.sandbox(taskID)
	// Reporting an exit here would have Nomad start a second copy beside a VM that still runs.
	for errors.Is(err, errClosed) && ctx.Err() == nil {
		time.Sleep(time.Second)
		s, err = d.sandbox(taskID)
	}
	if err != nil {
		return plugin.Exit{}, err
	}
	outcome, err := s.Wait(ctx)
	if outcome.Failed {
		err = errors.New(outcome.Reason)
	}
	return plugin.Exit{Code: outcome.Code, Signal: outcome.Signal, OutOfMemory: outcome.OOM}, err
}

func (d *Driver) Stop(ctx context.Context, taskID, signalName string, timeout time.Duration) error {
	if t := d.nodeTask(taskID); t != nil {
		t.stop()
		return wait.Until(ctx, t.ended)
	}
	s, err := d.sandbox(taskID)
	if errors.Is(err, errLost) {
		return nil
	} else if err != nil {
		return err
	}
	signal, err := parseSignal(cmp.Or(signalName, defaultStopSignal))
	if err != nil {
		d.log.Warn("stopping with "+defaultStopSignal+" instead of the job's kill_signal", "task", taskID, "error", err)
		signal = unix.SignalNum(defaultStopSignal)
	}
	s.Stop(signal, timeout)
	_, err = s.Wait(ctx)
	return err
}

func (d *Driver) Destroy(ctx context.Context, taskID string, force bool) error {
	if t := d.nodeTask(taskID); t != nil {
		return d.destroyNodeTask(ctx, taskID, t)
	}
	s, err := d.sandbox(taskID)
	if err != nil && !errors.Is(err, errLost) {
		return err
	}
	if s != nil {
		if !s.Ended() && !force {
			return fmt.Errorf("sandbox %s is still running; stop it first", s.ID())
		}
		s.Stop(unix.SIGKILL, 0) // which still saves a pool's sandbox
		if _, err := s.Wait(ctx); err != nil {
			return err
		}
		if err := s.Collect(); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.tasks, taskID)
	return nil
}

func (d *Driver) Signal(ctx context.Context, taskID, name string) error {
	s, err := d.sandbox(taskID)
	if err != nil {
		return err
	}
	signal, err := parseSignal(name)
	if err != nil {
		return err
	}
	return s.Task.Signal(ctx, signal)
}

func parseSignal(name string) (syscall.Signal, error) {
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, fmt.Errorf("%q is not a signal; use a name such as SIGHUP", name)
}

func (d *Driver) Usage(taskID string) (plugin.Usage, error) {
	if d.nodeTask(taskID) != nil {
		return plugin.Usage{}, nil
	}
	s, err := d.sandbox(taskID)
	if err != nil {
		return plugin.Usage{}, err
	}
	return plugin.Usage(s.Usage()), nil
}
