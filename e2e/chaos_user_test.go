package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

const (
	maxOwned     = 2
	chaosTimeout = 6 * 3600
)

// chaosUser works with its own sandboxes, one call at a time, and checks each reply against the earlier ones.
type chaosUser struct {
	*chaos
	name  string
	dice  *rand.Rand
	steps int
	owned []*ownedSandbox
	kept  []keptSnapshot
	dead  []string
}

// ownedSandbox is what a user has been promised of a sandbox. Each command adds a word to a file in it.
type ownedSandbox struct {
	id string
	// unnamed are its manual snapshots, which must last until it is killed.
	unnamed []string
	// words were all acknowledged. A recovery may take those after the first saved.
	words []string
	saved int
	// recovered is the time of the last recovery that words allows for.
	recovered time.Time
	killed    bool // a kill was sent, whatever its reply
}

type keptSnapshot struct {
	name string
	of   ownedSandbox
}

func (u *chaosUser) call() (context.Context, *client.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	u.Cleanup(cancel)
	return ctx, u.replicas[u.dice.IntN(len(u.replicas))]
}

func (u *chaosUser) work(ctx context.Context) {
	for ctx.Err() == nil && !u.Failed() {
		if err := u.step(); err != nil {
			time.Sleep(time.Second)
			_ = u.destroyStrays()
		}
		time.Sleep(time.Duration(u.dice.IntN(1000)) * time.Millisecond)
	}
}

func (u *chaosUser) step() error {
	roll := u.dice.IntN(20)
	if room := len(u.owned) < maxOwned; len(u.owned) == 0 || (room && roll < 3) {
		return u.create()
	} else if room && roll < 5 && len(u.kept) > 0 {
		return u.openSnapshot()
	} else if room && roll < 8 {
		return u.on(u.owned[0], "fork", u.forkOf)
	}
	switch b := u.owned[u.dice.IntN(len(u.owned))]; {
	case b.killed || roll == 19:
		return u.on(b, "kill", u.kill)
	case roll == 18 && len(u.kept) < 2:
		return u.on(b, "snapshot", u.snapshot)
	case roll == 17:
		return u.on(b, "unnamed snapshot", u.snapshotUnnamed)
	case roll >= 14:
		return u.on(b, "pause", u.pauseOne)
	default:
		return u.on(b, "command", u.command)
	}
}

// on makes a call to a sandbox, which may fail, but must not find it gone.
func (u *chaosUser) on(b *ownedSandbox, what string, call func(*ownedSandbox) error) error {
	err := call(b)
	u.note(u.name, what, b.id, err)
	if client.Code(err) != model.CodeSandboxNotFound {
		return err
	}
	u.forget(b)
	if !b.killed {
		u.Errorf("sandbox %s was acknowledged, and is gone though nobody killed it: %v", b.id, err)
	}
	return nil
}

func (u *chaosUser) forget(b *ownedSandbox) {
	u.owned = slices.DeleteFunc(u.owned, func(other *ownedSandbox) bool { return other == b })
}

func (u *chaosUser) adopt(sandbox model.Sandbox, b ownedSandbox) {
	u.wantNew(sandbox.ID, sandbox.AllocID)
	b.id, b.saved = sandbox.ID, len(b.words)
	u.owned = append(u.owned, &b)
}

func (u *chaosUser) label() map[string]string { return map[string]string{"user": u.name} }

func (u *chaosUser) create() error {
	ctx, api := u.call()
	every := []int{0, 10, 10}[u.dice.IntN(3)]
	sandbox, err := api.Create(ctx, model.CreateRequest{
		TimeoutSeconds: chaosTimeout, Metadata: u.label(), Lifecycle: model.LifecycleRequest{SnapshotEverySeconds: &every},
	}, "")
	if u.note(u.name, "create", sandbox.ID, err); err == nil {
		u.adopt(sandbox, ownedSandbox{})
	}
	return err
}

func (u *chaosUser) command(b *ownedSandbox) error {
	ctx, api := u.call()
	if _, err := api.Resume(ctx, b.id, model.ResumeRequest{}); err != nil {
		return err
	}
	// A second one would look like a second VM.
	if _, err := api.StartBackground(ctx, b.id, model.CommandRequest{Command: []string{"flock", "-n", "/tmp/beat", "bash", "-c", beatScript}}); err != nil {
		return err
	}
	u.steps++
	var out strings.Builder
	// A crash in the middle of an append, which nobody was told of, can leave zeros in the file.
	script := fmt.Sprintf(`echo %s-%d >>/tmp/words; sync; tr -d "\0" </tmp/words`, u.name, u.steps)
	if _, err := api.Run(ctx, b.id, model.CommandRequest{Command: []string{"bash", "-c", script}}, &out, io.Discard); err != nil {
		return err
	}
	return u.checkWords(b, strings.Fields(out.String()))
}

func (u *chaosUser) checkWords(b *ownedSandbox, words []string) error {
	if i := slices.IndexFunc(words, func(word string) bool { return !strings.HasPrefix(word, u.name+"-") }); i >= 0 {
		u.Errorf("sandbox %s of %s was claimed twice: it has the word %s", b.id, u.name, words[i])
	}
	has := func(promised []string) bool {
		return len(words) > len(promised) && slices.Equal(words[:len(promised)], promised)
	}
	if !has(b.words) {
		recovered, err := u.lastRecovery(b)
		if err != nil {
			return err
		}
		if !has(b.words[:b.saved]) || !recovered.After(b.recovered) {
			u.Errorf("sandbox %s has the words %q, and was promised %q, of which %d were saved", b.id, words, b.words, b.saved)
		}
		b.recovered = recovered
		u.count("set back by a recovery")
	}
	b.words = words
	return nil
}

func (u *chaosUser) lastRecovery(b *ownedSandbox) (time.Time, error) {
	ctx, api := u.call()
	sandbox, err := api.Get(ctx, b.id)
	if err != nil || sandbox.Moved == nil || sandbox.Moved.LostSeconds == 0 {
		return time.Time{}, err
	}
	return sandbox.Moved.Time, nil
}

// saving makes a call that saves the words so far, unless a recovery takes some just before it.
func (u *chaosUser) saving(b *ownedSandbox, save func(context.Context, *client.Client) error) error {
	before, err := u.lastRecovery(b)
	if err == nil {
		err = u.command(b)
	}
	if err == nil {
		err = save(u.call())
	}
	if err != nil {
		return err
	}
	ctx, api := u.call()
	sandbox, err := api.Get(ctx, b.id)
	if err == nil && sandbox.ReasonCode != "node_down" && (sandbox.Moved == nil || sandbox.Moved.Time.Equal(before)) {
		b.saved = len(b.words)
	}
	return nil
}

func (u *chaosUser) pauseOne(b *ownedSandbox) error {
	return u.saving(b, func(ctx context.Context, api *client.Client) error {
		_, err := api.Pause(ctx, b.id)
		return err
	})
}

// heir is what a copy of the sandbox is promised.
func (b *ownedSandbox) heir() ownedSandbox {
	return ownedSandbox{words: slices.Clone(b.words[:b.saved])}
}

func (u *chaosUser) snapshot(b *ownedSandbox) error {
	name := fmt.Sprintf("%s-%d", u.name, u.steps)
	err := u.saving(b, func(ctx context.Context, api *client.Client) error {
		_, err := api.Snapshot(ctx, b.id, model.SnapshotRequest{Name: name})
		return err
	})
	if err == nil {
		u.kept = append(u.kept, keptSnapshot{name, b.heir()})
	}
	return err
}

func (u *chaosUser) snapshotUnnamed(b *ownedSandbox) error {
	ctx, api := u.call()
	snapshot, err := api.Snapshot(ctx, b.id, model.SnapshotRequest{})
	if err == nil {
		b.unnamed = append(b.unnamed, snapshot.ID)
	}
	return err
}

func (u *chaosUser) forkFrom(ctx context.Context, api *client.Client, from string) (model.Sandbox, error) {
	list, err := api.Fork(ctx, model.ForkRequest{From: from, Count: 1, TimeoutSeconds: chaosTimeout, Metadata: u.label()})
	switch {
	case err != nil:
		return model.Sandbox{}, err
	case list.Forks[0].Sandbox == nil:
		return model.Sandbox{}, fmt.Errorf("the fork failed: %s", list.Forks[0].Error.Message)
	}
	return *list.Forks[0].Sandbox, nil
}

func (u *chaosUser) forkOf(b *ownedSandbox) error {
	var child model.Sandbox
	err := u.saving(b, func(ctx context.Context, api *client.Client) (err error) {
		child, err = u.forkFrom(ctx, api, b.id)
		return err
	})
	if err == nil {
		u.adopt(child, b.heir())
	}
	return err
}

// openSnapshot starts the oldest snapshot, whose words the next command checks. The final sweep deletes it.
func (u *chaosUser) openSnapshot() error {
	ctx, api := u.call()
	kept := u.kept[0]
	child, err := u.forkFrom(ctx, api, kept.name)
	if u.note(u.name, "start a snapshot", kept.name, err); client.Code(err) == model.CodeSnapshotNotFound {
		u.Errorf("snapshot %s was acknowledged, and is gone", kept.name)
	} else if err != nil {
		return err
	}
	if u.kept = u.kept[1:]; err == nil {
		u.adopt(child, kept.of)
	}
	return nil
}

func (u *chaosUser) kill(b *ownedSandbox) error {
	ctx, api := u.call()
	for ; len(b.unnamed) > 0; b.unnamed = b.unnamed[1:] {
		if _, err := api.GetSnapshot(ctx, b.unnamed[0]); client.Code(err) == model.CodeSnapshotNotFound {
			u.Errorf("snapshot %s was acknowledged, and is gone before its sandbox's kill", b.unnamed[0])
		} else if err != nil {
			return err
		}
	}
	b.killed = true
	err := api.Destroy(ctx, b.id)
	if err == nil {
		u.forget(b)
		u.dead = append(u.dead, b.id)
	}
	return err
}

// destroyStrays ends the sandboxes that came of calls whose replies were lost.
func (u *chaosUser) destroyStrays() error {
	ctx, api := u.call()
	listed, err := api.List(ctx, model.ListSandboxesParams{Metadata: []string{"user=" + u.name}})
	for _, sandbox := range listed {
		if slices.Contains(u.dead, sandbox.ID) && sandbox.State != model.StateUnreachable && sandbox.State != model.StateLost {
			u.Errorf("sandbox %s was killed, and is %s", sandbox.ID, sandbox.State)
		}
		if !slices.ContainsFunc(u.owned, func(b *ownedSandbox) bool { return b.id == sandbox.ID }) {
			failure := api.Destroy(ctx, sandbox.ID)
			u.note(u.name, "destroy a stray", sandbox.ID, failure)
			err = errors.Join(err, errors.New("there was a stray"), failure)
		}
	}
	return err
}

// finish checks, with all parts back, every promise that still stands.
func (u *chaosUser) finish() {
	for len(u.owned)+len(u.kept) > 0 {
		if len(u.owned) == 0 {
			stack.Eventually(u, "a snapshot to start", u.openSnapshot)
			continue
		}
		b := u.owned[0]
		if !b.killed {
			before := u.witness.newestOf(b.id)
			stack.Eventually(u, b.id+" to run, and be heard", func() error {
				if err := u.on(b, "command", u.command); err != nil || !slices.Contains(u.owned, b) || u.witness.newestOf(b.id) > before {
					return err
				}
				return errors.New("the witness has not heard it")
			})
		}
		b.killed = true
		stack.Eventually(u, b.id+" to end", func() error { return u.on(b, "kill", u.kill) })
	}
	stack.Eventually(u, "no stray", u.destroyStrays)
}
