package sim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// The services that a call may go to, beside a machine's name. toVM is a node's call to its own VMM or guest.
const (
	toNomad = "nomad"
	toStore = "store"
	toVault = "vault"
	toVM    = "vm"
)

// process is one life of an API replica or of a node's plugin. Once it has ended, none of its calls has an effect.
type process struct {
	w    *world
	name string
	// machine is nil for a replica.
	machine *machine
	life    context.Context
	end     context.CancelFunc
}

func (w *world) newProcess(name string, on *machine) *process {
	p := &process{w: w, name: name, machine: on}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// reaches reports whether there is a way from the process to a service. The caller holds mu.
func (p *process) reaches(to string) bool {
	return !p.w.down[to] && (p.machine == nil || !p.machine.cutFrom[to])
}

var errNoAnswer = errors.New("no answer")

// A mishap befalls one call. A call to the node's own VM meets only the first four.
type mishap string

const (
	refused     mishap = "call refused"
	replyLost   mishap = "reply lost"
	slowRequest mishap = "slow request"
	slowReply   mishap = "slow reply"
	// arrivesLate is a call that fails at once, and takes effect later.
	arrivesLate mishap = "late call"
	// arrivesTwice is a call that succeeds, and takes effect again later.
	arrivesTwice mishap = "repeated call"
)

var mishaps = []mishap{refused, replyLost, slowRequest, slowReply, arrivesLate, arrivesTwice}

const (
	maxLatency = 5 * time.Millisecond
	maxStall   = 20 * time.Second
	maxVMStall = 3 * time.Second
)

// call is the one way from real code to a fake. It gives errNoAnswer for all that the network can do to it.
func call[T any](ctx context.Context, from *process, to, what string, effect func(context.Context) (T, error)) (none T, _ error) {
	w, dice := from.w, from.w.dice(from.name, to, what)
	there, stall, possible := cmp.Or(w.latency, upTo(dice, maxLatency)), upTo(dice, maxStall), mishaps
	if to == toVM {
		stall, possible = upTo(dice, maxVMStall), mishaps[:4]
	}
	var bad mishap
	unlock := w.lock()
	if dice.Float64() < w.faultRate {
		bad = possible[dice.IntN(len(possible))]
		w.note(string(bad), from.name, to, what, stall.String())
	}
	reaches := from.reaches(to)
	if unlock(); bad == slowRequest || !reaches {
		there += stall
	}
	if err := cmp.Or(ctx.Err(), wait.For(ctx, there)); err != nil {
		return none, err
	}
	connected := func() bool { return from.life.Err() == nil && from.reaches(to) }
	unlock = w.lock()
	if reaches = connected() && bad != refused; reaches {
		w.note("call", from.name, to, what)
	}
	if unlock(); !reaches {
		return none, errNoAnswer
	}

	if bad == arrivesLate || bad == arrivesTwice {
		time.AfterFunc(stall, func() {
			w.tell("call", from.name, to, what, "(late)")
			_, _ = effect(context.WithoutCancel(ctx))
		})
	}
	if bad == arrivesLate {
		return none, errNoAnswer
	}
	result, err := effect(ctx)
	if bad == slowReply {
		if err := wait.For(ctx, stall); err != nil {
			return none, err
		}
	}
	defer w.lock()()
	if bad == replyLost || !connected() {
		return none, errNoAnswer
	}
	return result, err
}

// do is call for an effect that has no result, does not wait, and is made with mu held.
func (p *process) do(ctx context.Context, to, what string, effect func() error) error {
	_, err := call(ctx, p, to, what, func(context.Context) (struct{}, error) {
		defer p.w.lock()()
		return struct{}{}, effect()
	})
	return err
}

// get is do for an effect that has a result.
func get[T any](ctx context.Context, p *process, to, what string, effect func() (T, error)) (T, error) {
	return call(ctx, p, to, what, func(context.Context) (T, error) {
		defer p.w.lock()()
		return effect()
	})
}
