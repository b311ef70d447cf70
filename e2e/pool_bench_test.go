package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/sandbox"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
)

// BenchmarkCreateToFirstOutput times the way to the first byte of /bin/echo, by turns from a warm
// pool and from a cold boot of the same template on the same VMM, and reports the medians.
// The warm way goes through the API and the node. The cold one drives the VMM itself, so it is
// spared Nomad, the API and the gateway.
//
//	go test ./e2e -run '^$' -bench CreateToFirstOutput -benchtime 9x
func BenchmarkCreateToFirstOutput(b *testing.B) {
	r := newPoolRig(b, stack.Options{Warm: 1})
	var warm, create, cold []time.Duration
	for b.Loop() {
		r.awaitWarm(1, stack.Template())
		began := time.Now()
		created := r.create(model.CreateRequest{})
		create = append(create, time.Since(began))
		warm = append(warm, untilOutput(r, began, func(stdout io.Writer) error {
			_, err := r.api.Run(r.ctx(), created.ID, model.CommandRequest{Command: []string{"/bin/echo", "hello"}}, stdout, io.Discard)
			return err
		}))
		if !created.Start.Warm {
			b.Fatalf("the create was cold: %s", created.Start.ColdReason)
		}
		r.destroyAll()

		r.awaitWarm(1, stack.Template()) // so that the refill does not slow the boot
		cold = append(cold, coldBoot(r, template.Shape{VCPUs: created.VCPUs, MemoryMiB: created.MemoryMB - sandbox.OverheadMB, DiskMiB: created.DiskMB}))
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(create), "create-ms")
	b.ReportMetric(median(warm), "warm-ms")
	b.ReportMetric(median(cold), "cold-ms")
	b.ReportMetric(median(cold)/median(warm), "cold/warm")
}

// untilOutput runs a command, and returns how long after began its first output came.
func untilOutput(r poolRig, began time.Time, run func(stdout io.Writer) error) time.Duration {
	var output outputClock
	if r.check(run(&output)); output.first.IsZero() {
		r.Fatal("/bin/echo printed nothing")
	}
	return output.first.Sub(began)
}

type outputClock struct{ first time.Time }

func (c *outputClock) Write(p []byte) (int, error) {
	if c.first.IsZero() {
		c.first = time.Now()
	}
	return len(p), nil
}

func coldBoot(r poolRig, shape template.Shape) time.Duration {
	const nobody = 65534
	ctx, dir := r.ctx(), r.TempDir()
	var hypervisor vmm.VMM = qemu.New(qemu.Config{})
	if stack.VMM() == "firecracker" {
		hypervisor = firecracker.New(firecracker.Config{})
	}
	image, err := template.NewStore(template.Config{Agent: stack.Binary("yurt-guest")}).Image(ctx, stack.Template(), func(string) {})
	r.check(err)
	spec := vmm.Spec{
		ID: "bench-" + rand.Text(), Dir: dir, Netns: filepath.Join(dir, "netns"), BaseDisk: image.BaseDisk, UID: nobody,
		VCPUs: shape.VCPUs, MemoryMiB: shape.MemoryMiB, DiskMiB: shape.DiskMiB,
	}
	namespace, err := tapnet.Create(spec.Netns, nobody)
	r.check(err)
	defer func() { r.check(errors.Join(hypervisor.Cleanup(spec), namespace.Close(), tapnet.Remove(spec.Netns))) }()
	control := guest.NewClient(namespace.DialGuest)
	defer control.Close()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return namespace.DialGuest(ctx, guest.EnvdPort)
	}}

	began := time.Now()
	machine, err := hypervisor.Boot(ctx, spec, image.Image)
	r.check(err)
	r.check(control.WaitReady(ctx, machine.Done()))
	return untilOutput(r, began, func(stdout io.Writer) error {
		process, err := envd.NewClient(&http.Client{Transport: transport}, "http://guest").Start(ctx, envd.Command{Program: "/bin/echo", Args: []string{"hello"}})
		if err != nil {
			return err
		}
		defer process.Close()
		_, err = process.Wait(stdout, io.Discard)
		return err
	})
}
