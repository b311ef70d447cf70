//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// pauseWithin allows for a tenant's first pause, which also stores its template.
const pauseWithin = 10 * time.Minute

// pauseSandboxes saves the pools' sandboxes before the stack stops. It asks the nodes itself, since it has an API key
// for only one tenant. The next start's API learns of the pauses from the store, as of any that a node makes.
func (g *nodeGroup) pauseSandboxes(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pauseWithin)
	defer cancel()
	link, err := nodeapi.NewLink(nodeapi.TLSFiles{CA: g.dir.path("tls", "ca.pem"), Cert: g.dir.path("tls", "api.pem"), Key: g.dir.path("tls", "api-key.pem")})
	if err != nil {
		return err
	}
	defer link.Close()
	var nodes errgroup.Group
	for _, n := range g.nodes {
		nodes.Go(func() error { return g.pauseAll(ctx, link.Node(n.at(n.ports.Node))) })
	}
	return nodes.Wait()
}

func (g *nodeGroup) pauseAll(ctx context.Context, n nodeapi.Node) error {
	var hosted []nodeapi.Sandbox
	// The plugin may just be restarting.
	err := retry(ctx, stopGrace, func(ctx context.Context) (err error) { hosted, err = n.List(ctx); return err })
	var paused []string
	for _, sandbox := range hosted {
		if sandbox.Pool == "" || sandbox.Still || sandbox.Unsavable || (sandbox.State != nodeapi.Running && sandbox.State != nodeapi.Pausing) {
			continue
		}
		g.say("pausing sandbox %s", sandbox.ID)
		switch _, failure := n.Pause(ctx, nodeapi.PauseRequest{ID: sandbox.ID, Kind: snapshot.Pause}); fault.CodeOf(failure) {
		case "":
			paused = append(paused, sandbox.ID)
		case fault.SandboxNotFound: // it has just ended
		default:
			err = errors.Join(err, fmt.Errorf("sandbox %s: %w", sandbox.ID, failure))
		}
	}
	if err != nil {
		return err
	}
	// A node lists a paused sandbox until it has written the pause marker to the store.
	return retry(ctx, time.Minute, func(ctx context.Context) error {
		hosted, err := n.List(ctx)
		if slices.ContainsFunc(hosted, func(sandbox nodeapi.Sandbox) bool { return slices.Contains(paused, sandbox.ID) }) {
			return errors.New("the store has not taken a pause's mark")
		}
		return err
	})
}
