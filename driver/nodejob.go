package driver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/plugin"
	"github.com/yurt-sandbox/yurt/vault"
)

const nodeIdentityFile = "secrets/nomad_" + vault.NodeIdentityName + ".jwt"

var errNoSandbox = errors.New("this task holds the node's identity, and has no sandbox or process")

// nodeConfig makes a task the node job's, in place of a sandbox.
type nodeConfig struct {
	Address string `codec:"address" required:"true"`
}

// nodeTask is a task of the node job. It renews the node's certificate until it is stopped.
type nodeTask struct {
	stop  context.CancelFunc
	ended chan struct{}
}

// checkNodeTask trusts only what Nomad says of a task, and that no tenant can choose.
func checkNodeTask(task plugin.Task, config taskConfig, systemNamespace string) (grant, error) {
	g := grant{TaskID: task.ID, IdentityFile: ifExists(filepath.Join(task.Dir(), nodeIdentityFile)), Address: config.Node.Address}
	switch {
	case task.Namespace != systemNamespace || task.JobID != vault.NodeJob:
		return g, fmt.Errorf("a node block is only for the job %s in the plugin's system_namespace, %s", vault.NodeJob, systemNamespace)
	case !reflect.DeepEqual(config, taskConfig{Node: config.Node}):
		return g, errors.New("a task with a node block is no sandbox; remove the rest of its config")
	case g.Address == "" || strings.ContainsAny(g.Address, "${}/ "):
		return g, fmt.Errorf("node.address is %q; give this node's IP address or host name", g.Address)
	case g.IdentityFile == "":
		return g, fmt.Errorf("the task needs an identity named %s, with file = true", vault.NodeIdentityName)
	}
	return g, nil
}

// startNodeTask does not wait for Vault: Nomad would not try a failed start again.
func (d *Driver) startNodeTask(task plugin.Task, own taskConfig) error {
	identity, config, err := d.services.ownIdentity()
	if err != nil {
		return err
	}
	g, err := checkNodeTask(task, own, config.SystemNamespace)
	if err != nil {
		return err
	}
	if err := identity.accept(g); err != nil {
		return err
	}
	task.Env, task.Config = nil, nil
	d.runNodeTask(task, identity, config)
	return nil
}

// recoverNodeTask reports whether the task is the node job's. After a reboot it is taken
// for lost, so that Nomad starts it again with the address that the node has by then.
func (d *Driver) recoverNodeTask(task plugin.Task) bool {
	identity, config, err := d.services.ownIdentity()
	if err != nil {
		return false
	}
	if g, err := identity.grant(); err != nil || g.TaskID != task.ID || g.Boot != bootID() {
		return false
	}
	d.runNodeTask(task, identity, config)
	return true
}

func (d *Driver) runNodeTask(task plugin.Task, identity *nodeIdentity, config pluginConfig) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.nodeTasks[task.ID] != nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	t := &nodeTask{stop: stop, ended: make(chan struct{})}
	d.nodeTasks[task.ID] = t
	go func() {
		defer close(t.ended)
		if config.Endpoint == nil || config.Endpoint.hasFiles() {
			<-ctx.Done() // only the store's credentials may be needed, and those are read on demand
			return
		}
		report := func(message string) { d.emit(plugin.Event{Task: task, Message: message}) }
		identity.renewer(report).Keep(ctx, d.log)
	}()
}

// nodeTask returns nil for any other task.
func (d *Driver) nodeTask(taskID string) *nodeTask {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.nodeTasks[taskID]
}

func (d *Driver) destroyNodeTask(ctx context.Context, taskID string, t *nodeTask) error {
	t.stop()
	d.mu.Lock()
	delete(d.nodeTasks, taskID)
	d.mu.Unlock()
	return wait.Until(ctx, t.ended)
}

// ownIdentity is there even while the node's sandboxes cannot be opened.
func (n *nodeServices) ownIdentity() (*nodeIdentity, pluginConfig, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.openIdentity()
	return n.identity, n.config, err
}

// openIdentity needs n.mu.
func (n *nodeServices) openIdentity() (err error) {
	if n.identity != nil {
		return nil
	}
	if n.config.DataDir == "" {
		return errors.New("the plugin has not been configured")
	}
	id := &nodeIdentity{dir: filepath.Join(n.config.DataDir, "identity")}
	if v := n.config.Vault; v != nil {
		id.vault, err = vault.NewNode(v.client())
		if err != nil {
			return fmt.Errorf("the plugin's vault block: %w", err)
		}
	}
	n.identity = id
	return nil
}
