package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"path/filepath"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
)

func BenchmarkWarmCreate(b *testing.B) {
	r := newSpeedRig(b, 1)
	vm := r.bareLike(r.firstSandbox()).place()
	vm.restore()
	decrypt := r.transitCall()
	creates, outputs := &bench.Series{Name: "warm create"}, &bench.Series{Name: "to first output"}
	writes, transits, trips := &bench.Series{Name: "Variable write"}, &bench.Series{Name: "Transit call"}, &bench.Series{Name: "guest round trip"}
	for range rounds(200) {
		// In a create's order, and like its calls, each is the first in a while.
		r.rest()
		r.time(transits, decrypt)
		r.time(trips, vm.control.Ping)
		r.time(writes, func(context.Context) error {
			_, _, err := r.stack.Nomad.Variables().CheckedCreate(&nomad.Variable{Path: "bench/" + rand.Text(), Items: nomad.VariableItems{"value": "1"}}, nil)
			return err
		})
		r.timeCreate(creates, outputs)
	}
	r.show(creates, outputs, writes, transits, trips)
	b.ReportMetric(p50(creates)/(p50(writes)+p50(transits)+p50(trips)), "create/floor")
	b.ReportMetric(creates.Result().P99/p50(creates), "p99/p50")
	floor := p50(writes) + p50(transits) + p50(trips)
	atMost(1.5, "times").report("Warm create", p50(creates)/floor, "%.1f ms; its floor %.1f ms", p50(creates), floor)
}

// transitCall returns the call that a claim makes: it decrypts a data key.
func (r speedRig) transitCall() func(context.Context) error {
	vault := r.stack.Vault.Logical()
	r.stack.Must(r, "vault", "secrets", "enable", "-path=bench", "transit")
	wrapped, err := vault.Write("bench/encrypt/key", map[string]any{"plaintext": make([]byte, 32)})
	r.check(err)
	return func(ctx context.Context) error {
		_, err := vault.WriteWithContext(ctx, "bench/decrypt/key", map[string]any{"ciphertext": wrapped.Data["ciphertext"]})
		return err
	}
}

func BenchmarkFirstOutput(b *testing.B) {
	if stack.VMM() != "qemu" {
		b.Skip("Nomad's qemu driver is given the command line of yurt's QEMU")
	}
	r := newSpeedRig(b, 1)
	bare := r.bareLike(r.firstSandbox())
	sample := bare.place()
	sample.boot()
	timeQEMU := r.startStockNode().qemuTimer(sample)
	sample.end()
	warm, boots, stock := &bench.Series{Name: "warm create"}, &bench.Series{Name: "bare cold boot"}, &bench.Series{Name: "Nomad's qemu driver"}
	for range rounds(9) {
		r.timeCreate(new(bench.Series), warm)
		timeQEMU(stock)

		vm := bare.place()
		r.rest()
		began := time.Now()
		vm.boot()
		boots.AddTiming(bench.Timing{Took: vm.echo().Sub(began)})
		vm.end()
	}
	r.show(warm, boots, stock)
	b.ReportMetric(p50(stock)/p50(warm), "qemu-driver/warm")
	b.ReportMetric(p50(boots)/p50(warm), "boot/warm")
}

func BenchmarkEmptyPool(b *testing.B) {
	r := newSpeedRig(b, 0)
	bare, timeDispatch := r.bareLike(r.firstSandbox()), r.startStockNode().dispatchTimer()
	creates, outputs := &bench.Series{Name: "create with an empty pool"}, &bench.Series{Name: "to first output"}
	dispatches, restores := &bench.Series{Name: "dispatch"}, &bench.Series{Name: "bare restore"}
	showPhases := r.watchNodePhases()
	for range rounds(29) {
		r.timeCreate(creates, outputs)
		timeDispatch(dispatches)
		bare.timeRestore(restores)
	}
	r.show(creates, outputs, dispatches, restores)
	showPhases()
	b.ReportMetric(p50(creates)/(p50(dispatches)+p50(restores)), "create/floor")
}

// BenchmarkThroughTheAPI reaches one guest both ways.
func BenchmarkThroughTheAPI(b *testing.B) {
	r := newSpeedRig(b, 0)
	id := r.create(model.CreateRequest{}).ID
	namespace, err := tapnet.Open(filepath.Join(r.stack.DataDir, "node", "sandboxes", id, "netns"))
	r.check(err)
	direct := r.direct(namespace)
	defer direct.close()

	commands, directCommands := &bench.Series{Name: "command"}, &bench.Series{Name: "command, straight"}
	for range rounds(200) {
		r.time(commands, func(context.Context) error { r.echo(id); return nil })
		r.time(directCommands, func(context.Context) error { direct.echo(); return nil })
	}

	const mib, path = 32, "/tmp/data"
	content, files := make([]byte, mib<<20), r.api.Files(id, "")
	rand.Read(content)
	drain := func(file io.ReadCloser, err error) error {
		if err == nil {
			_, err = io.CopyN(io.Discard, file, int64(len(content)))
			err = errors.Join(err, file.Close())
		}
		return err
	}
	rate := func(series *bench.Series, transfer func() error) {
		began := time.Now()
		r.check(transfer())
		series.Unit = bench.MiBPerSecond
		series.Add(mib / time.Since(began).Seconds())
	}
	up, directUp := &bench.Series{Name: "upload"}, &bench.Series{Name: "upload, straight"}
	down, directDown := &bench.Series{Name: "download"}, &bench.Series{Name: "download, straight"}
	for range rounds(15) {
		rate(up, func() error { return files.Write(r.ctx(), path, bytes.NewReader(content)) })
		rate(down, func() error { return drain(files.Read(r.ctx(), path)) })
		r.check(files.Remove(r.ctx(), path))
		rate(directUp, func() error { return direct.envd.Write(r.ctx(), "", path, bytes.NewReader(content)) })
		rate(directDown, func() error {
			file, _, err := direct.envd.Read(r.ctx(), "", path)
			return drain(file, err)
		})
		r.check(files.Remove(r.ctx(), path))
	}
	r.show(commands, directCommands, up, directUp, down, directDown)
	b.ReportMetric((p50(commands)-2)/p50(directCommands), "(command-2ms)/straight")
	b.ReportMetric(p50(up)/p50(directUp), "upload/straight")
	b.ReportMetric(p50(down)/p50(directDown), "download/straight")
}
