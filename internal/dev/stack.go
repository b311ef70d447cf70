//go:build linux

package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/google/uuid"
	nomad "github.com/hashicorp/nomad/api"
)

// stack is one run of yurt dev. Each step of start fills in what later steps use, and records its own undoing.
type stack struct {
	Options
	started time.Time
	host    host
	dir     *dataDir
	state   *State
	vault   *vaultCluster
	nomad   *nomad.Client // with ownNomadToken
	pool    *nomad.Task

	ownNomadToken, apiNomadToken, apiVaultToken string

	// keepVMs is set while the nodes may have a sandbox that is not saved.
	keepVMs bool

	undo []func(context.Context) error
}

func (s *stack) start(ctx context.Context) error {
	s.started = time.Now()
	for _, step := range []struct {
		doing string // for the error of a step that does not explain itself
		run   func(context.Context) error
	}{
		{"", s.checkHost},
		{"", s.validate},
		{"", s.checkStore},
		{"", s.claim},
		{"", s.startServers},
		{"", s.setUp},
		{"setting up the pool", s.setUpPool},
		{"", s.buildTemplate},
		{"", s.startNodes},
		{"", s.startAPIs},
		{"announcing the stack", s.announce},
	} {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step.run(ctx); err != nil && step.doing != "" {
			return fmt.Errorf("%s: %w", step.doing, err)
		} else if err != nil {
			return err
		}
	}
	s.say("ready in %s", time.Since(s.started).Round(100*time.Millisecond))
	return nil
}

// stop undoes start, as far as it got, newest first and past any failure.
func (s *stack) stop(ctx context.Context) error {
	var errs []error
	for _, undo := range slices.Backward(s.undo) {
		ctx, cancel := context.WithTimeout(ctx, stopGrace)
		errs = append(errs, undo(ctx))
		cancel()
	}
	return errors.Join(errs...)
}

func (s *stack) onStop(undo func(context.Context) error) { s.undo = append(s.undo, undo) }

// finally is onStop for what needs no context and cannot fail. It takes nil for a part that never started.
func (s *stack) finally(undo func()) {
	if undo != nil {
		s.onStop(func(context.Context) error { undo(); return nil })
	}
}

func (s *stack) say(format string, args ...any) {
	fmt.Fprintf(s.Stderr, "yurt dev: %s\n", fmt.Sprintf(format, args...))
}

func (s *stack) checkHost(ctx context.Context) error {
	var found []Prerequisite
	var errs []error
	s.host, found = inspectHost(ctx, s.VMM)
	for _, p := range found {
		if errs = append(errs, p.Err); p.Err == nil && p.Warning != "" {
			s.say("warning: %s", p.Warning)
		}
	}
	if len(s.Command) > 0 {
		_, err := exec.LookPath(s.Command[0])
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// claim takes the data directory and the ports, and ends what a crashed stack left of its parts.
func (s *stack) claim(context.Context) (err error) {
	if s.dir, err = openDataDir(s.DataDir); err != nil {
		return err
	}
	s.onStop(func(context.Context) error { return s.dir.close() })
	if s.state, err = LoadState(s.dir.real); err != nil {
		return err
	}
	s.vault = &vaultCluster{program: s.host.vault, ha: s.HA, dir: s.dir, state: s.state, say: s.say}
	releaseCgroups, err := shareCgroups()
	if err != nil {
		return err
	}
	s.keepVMs = s.dir.hasVMs() // those of a stack that crashed, which must survive a start that fails too
	s.onStop(func(context.Context) error {
		if s.keepVMs {
			return s.dir.endOrphans()
		}
		return errors.Join(s.dir.sweep(), releaseCgroups())
	})
	if err := s.dir.endOrphans(); err != nil {
		return err
	}
	for _, addr := range []string{s.Listen, s.TLSListen} {
		if addr == "" {
			continue
		}
		if err := checkFree(addr); err != nil {
			return fmt.Errorf("the API cannot have the address that was asked for: %w", err)
		}
	}

	last := s.state.Ports
	if err := s.planServers(); err != nil {
		return err
	}
	s.state.Ports.grow(s.Nodes, s.APIs)
	releasePorts, err := s.state.Ports.reserve(portOf(s.Listen), portOf(s.TLSListen))
	if err != nil {
		return err
	}
	s.finally(releasePorts)
	if s.state.Ports.NomadRPC != last.NomadRPC {
		if err := s.dir.moveServer(s.state.Ports.NomadRPC); err != nil {
			return err
		}
	}
	s.state.NomadToken = cmp.Or(s.state.NomadToken, uuid.NewString())
	return errors.Join(s.state.save(), s.writeConfigs())
}

func (s *stack) announce(context.Context) error {
	withdraw, err := announce(RunningDir, s.dir.real, s.vars())
	if err == nil {
		s.onStop(func(context.Context) error { return withdraw() })
	}
	return err
}

// vars point yurt, the E2B SDKs, nomad and vault at this stack.
func (s *stack) vars() map[string]string {
	return map[string]string{
		"YURT_ADDR":  s.apiAddr(),
		"YURT_TOKEN": s.state.APIKey,

		// The SDKs would turn to E2B's own service for any of these that was missing.
		"E2B_API_KEY":        s.state.APIKey,
		"E2B_API_URL":        s.apiAddr(),
		"E2B_SANDBOX_URL":    s.apiAddr(),
		"E2B_VOLUME_API_URL": s.apiAddr(),
		"E2B_DOMAIN":         fmt.Sprintf("localhost:%d", portOf(s.apiListen())),

		"NOMAD_ADDR":      s.nomadAddr(),
		"NOMAD_TOKEN":     s.state.NomadToken,
		"NOMAD_NAMESPACE": tenant,
		"VAULT_ADDR":      s.vault.addr(),
		"VAULT_TOKEN":     s.state.AdminToken,
	}
}
