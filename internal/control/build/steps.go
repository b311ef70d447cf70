package build

import (
	"cmp"
	"context"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// superuser is a number, since an image need have no /etc/passwd.
const superuser = "0"

// cacheKeys returns each step's key in the cache. A build from a sandbox has none, since no later build has the same base.
func (b *builder) cacheKeys(base claim.Order) []string {
	if b.recipe.Base.Sandbox != "" {
		return nil
	}
	origin := []any{base.Build, base.Shape, b.pool.PoolName, b.pool.Revision}
	if len(b.recipe.Egress.Credentials) > 0 {
		origin = append(origin, b.caller.KeyID) // what a secret fetched is for the key that used it
	}
	digests := map[recipe.Upload]string{}
	for name, upload := range b.uploads {
		digests[name] = upload.Digest
	}
	return b.recipe.Keys(origin, digests)
}

// resume gives the build a sandbox that has done as many steps as the cache has, and returns that number and its snapshot.
// The node checks the policy's secrets as for any create, so a cache hit needs the same rights as a miss.
func (b *builder) resume(ctx context.Context, base claim.Order, keys []string) (done int, head string, _ error) {
	done, last, err := b.own.CachedSteps(ctx, keys[:min(len(keys), b.recipe.Cacheable())])
	if err != nil {
		return 0, "", err
	}
	if last.ID == "" {
		return done, "", b.claim(ctx, base)
	}
	order := claim.OrderFrom(b.caller.Tenant, last)
	order.From.Afresh = true
	switch err := b.claim(ctx, order); fault.CodeOf(err) {
	case fault.SnapshotNotFound, fault.SnapshotDamaged, fault.Conflict, fault.Unsupported, fault.NoCapacity:
		b.log.say("warn", "The cache cannot be used, so all steps run: %s", fault.Public(err).Message)
		return 0, "", b.claim(ctx, base)
	default:
		return done, last.ID, err
	}
}

// runSteps leaves the build's sandbox as the last step does.
func (b *builder) runSteps(ctx context.Context, base claim.Order) (*recipe.State, error) {
	keys := b.cacheKeys(base)
	cached, head, err := b.resume(ctx, base, keys)
	if err != nil {
		return nil, err
	}
	b.note(func(r *snapshot.Record) { r.Cached = cached })
	vm := b.vm()
	state, err := b.beginIn(ctx, vm.ID)
	if err != nil {
		return nil, err
	}
	w := &stepRunner{State: state, guest: b.service.Traffic.Envd(tracker.RefOf(vm)), output: b.log.output,
		open: func(ctx context.Context, name recipe.Upload) io.Reader { return b.own.OpenUpload(ctx, b.uploads[name]) }}
	for i, step := range b.recipe.Steps {
		b.phase, b.step = PhaseStep, i+1
		b.log.enter(b.step)
		mark := " (run)"
		if i < cached {
			mark = " (cached)"
		}
		b.log.say("info", "Step %d/%d%s: %s", b.step, len(b.recipe.Steps), mark, step)
		changed, err := w.do(ctx, step, i < cached)
		if err != nil {
			return nil, err
		} else if i < cached || keys == nil {
			continue
		}
		if changed {
			_, info, err := tracker.Call(ctx, b.service.Tracker, vm, func(n nodeapi.Node) (snapshot.Info, error) {
				return n.Snapshot(ctx, nodeapi.SnapshotRequest{ID: vm.ID, Kind: snapshot.Step, Kept: true})
			})
			if err != nil {
				return nil, err
			}
			head = info.ID
		}
		if err := b.own.CacheStep(ctx, keys[i], head); err != nil {
			return nil, err
		}
	}
	return state, nil
}

// stepRunner does steps in one guest, with nothing but its agent.
type stepRunner struct {
	*recipe.State
	guest  *envd.Client
	open   func(context.Context, recipe.Upload) io.Reader
	output func() io.WriteCloser
}

// do reports whether it changed the guest. Of a step that the guest has already done, it only takes the settings.
func (w *stepRunner) do(ctx context.Context, step recipe.Step, done bool) (changed bool, err error) {
	switch {
	case step.WorkDir != "":
		if w.WorkDir, err = w.place(ctx, step.WorkDir); err != nil || done {
			return false, err
		}
		if isDir, err := w.isDir(ctx, w.WorkDir); isDir || err != nil {
			return false, err
		}
		return true, w.makeDir(ctx, w.User, w.WorkDir)
	case step.User != nil:
		if w.User, err = w.Expand(step.User.Name); err == nil && w.User == "" {
			err = fault.Invalidf("the user's name is empty once its variables are expanded")
		}
		if err != nil || done || !step.User.Create {
			return false, err
		}
		return w.addUser(ctx, w.User)
	case step.Run == nil && step.Copy == nil:
		return false, w.Set(step)
	case done:
		return false, nil
	case step.Run != nil:
		return true, w.run(ctx, *step.Run)
	}
	return true, w.copy(ctx, *step.Copy)
}

// place expands a path and makes it absolute. Where no working directory is set, commands begin at the user's home.
func (w *stepRunner) place(ctx context.Context, word string) (string, error) {
	name, err := w.Expand(word)
	if err != nil || path.IsAbs(name) {
		return path.Clean(name), err
	}
	if w.WorkDir != "" {
		return path.Join(w.WorkDir, name), nil
	}
	home, err := w.guest.Stat(ctx, w.User, "~")
	if fault.CodeOf(err) == fault.NotFound {
		err = nil
	}
	return path.Join("/", home.Path, name), err
}

func (w *stepRunner) isDir(ctx context.Context, name string) (bool, error) {
	entry, err := w.guest.Stat(ctx, superuser, name)
	if fault.CodeOf(err) == fault.NotFound {
		return false, nil
	}
	return entry.Type == envd.Directory, err
}

func (w *stepRunner) run(ctx context.Context, run recipe.Run) error {
	user, err := w.Expand(run.User)
	if err != nil {
		return err
	}
	argv := run.Command()
	process, err := w.guest.Start(ctx, envd.Command{Program: argv[0], Args: argv[1:], Env: w.Environment(), Dir: w.WorkDir, User: cmp.Or(user, w.User)})
	if err != nil {
		return err
	}
	stdout, stderr := w.output(), w.output()
	defer stderr.Close()
	defer stdout.Close()
	switch exit, err := process.Wait(stdout, stderr); {
	case err == nil && exit.OOM:
		return fault.Invalidf("it ran out of memory, and exited with status %d; give the build more", exit.Code)
	case err == nil && exit.Code != 0:
		return fault.Invalidf("it exited with status %d", exit.Code)
	default:
		return err
	}
}

func (w *stepRunner) copy(ctx context.Context, c recipe.Copy) error {
	owner, err := w.Expand(c.Owner)
	if err != nil {
		return err
	}
	if _, err := strconv.Atoi(owner); err == nil {
		owner += ":" + owner // as Docker has it
	} else if owner == "" && c.AsUser {
		owner = w.User
	} else if owner == "" {
		owner = superuser
	}
	to, err := w.place(ctx, c.To)
	if err != nil {
		return err
	}
	isDir, err := w.isDir(ctx, to)
	if err != nil {
		return err
	}
	written, _ := w.Expand(c.To) // place has just done so
	layout, err := c.Lay(w.open(ctx, c.Upload), to, isDir || strings.HasSuffix(written, "/") || path.Base(written) == ".")
	if err != nil {
		return err
	}
	archive, writer := io.Pipe()
	rewritten := make(chan error, 1)
	go func() {
		err := layout.Rewrite(writer, w.open(ctx, c.Upload))
		rewritten <- err
		writer.CloseWithError(err)
	}()
	err = w.guest.WriteArchive(ctx, owner, layout.Dir, archive)
	archive.Close()
	if cause := <-rewritten; fault.CodeOf(cause) != fault.Internal {
		return cmp.Or(cause, err)
	}
	return err
}
