package main

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// BenchmarkFirstOutput times the three ways to a command's first output, with no Nomad or API in between.
func BenchmarkFirstOutput(b *testing.B) {
	shape := template.Shape{VCPUs: 1, MemoryMiB: 448, DiskMiB: 1024}
	store := newStore(b)
	image := must(store.Image(b.Context(), "base", nil))(b)
	must(store.Snapshot(b.Context(), "base", shape, template.Room{}, nil))(b)
	echo := func(v *vm) {
		process := must(v.envd.Start(within(b), envd.Command{Program: "/bin/echo", Args: []string{"hello"}}))(b)
		defer process.Close()
		if event := must(process.Next())(b); string(event.Stdout) != "hello\n" {
			b.Fatalf("got %+v", event)
		}
	}

	var booted, restored, claimed time.Duration
	for b.Loop() {
		start := time.Now()
		v := launch(b, shape, image.BaseDisk, func(spec vmm.Spec) (vmm.Machine, error) { return hypervisor.Boot(within(b), spec, image.Image) })
		check(b, v.WaitReady(within(b), v.machine.Done()))
		echo(v)
		booted += time.Since(start)
		v.remove()

		start = time.Now()
		v = restore(b, "base", shape)
		check(b, v.Prepare(within(b), identity("restored"), nil))
		echo(v)
		restored += time.Since(start)
		v.remove()

		v = restore(b, "base", shape)
		check(b, v.Prepare(within(b), identity("slot"), nil))
		check(b, v.machine.Freeze(within(b)))
		start = time.Now()
		check(b, v.machine.Thaw(within(b)))
		check(b, v.Claim(within(b), map[string]string{"A": "b"}))
		echo(v)
		claimed += time.Since(start)
		v.remove()
	}
	for unit, total := range map[string]time.Duration{"boot-ms": booted, "restore-ms": restored, "claim-ms": claimed} {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), unit)
	}
	b.ReportMetric(booted.Seconds()/claimed.Seconds(), "boot/claim")
	b.ReportMetric(0, "ns/op")
}
