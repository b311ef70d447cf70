package plugin

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/yurt-sandbox/yurt/plugin/internal/wire"
)

// Values of Nomad's enums.
const (
	stateRunning    = 1
	measuredRSS     = 0
	measuredMHz     = 2
	measuredPercent = 5
)

func (s *server) StartTask(ctx context.Context, start *wire.Start) (*wire.Started, error) {
	task := start.GetTask()
	// Nomad ignores the reply's own error fields: only a gRPC error fails the start.
	if err := s.driver.Start(ctx, taskOf(task)); err != nil {
		return nil, err
	}
	// Nomad writes the handle to its disk, and the environment may hold tokens.
	task.Env, task.Msgpack = nil, nil
	return &wire.Started{Handle: &wire.Handle{Version: int32(s.about.HandleVersion), Task: task, State: stateRunning}}, nil
}

func (s *server) RecoverTask(_ context.Context, request *wire.Recover) (*emptypb.Empty, error) {
	s.driver.Recover(taskOf(request.GetHandle().GetTask()), int(request.GetHandle().GetVersion()))
	return &emptypb.Empty{}, nil
}

func (s *server) WaitTask(ctx context.Context, ref *wire.TaskRef) (*wire.Ended, error) {
	exit, err := s.driver.Wait(ctx, ref.GetId())
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		// Nomad shows the code whatever the error, and zero would read as success.
		return &wire.Ended{Exit: &wire.Exit{Code: 1, OutOfMemory: exit.OutOfMemory}, Error: text(err.Error())}, nil
	}
	return &wire.Ended{Exit: exit.wire()}, nil
}

func (s *server) StopTask(ctx context.Context, stop *wire.Stop) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, s.driver.Stop(ctx, stop.GetId(), stop.GetSignal(), stop.GetTimeout().AsDuration())
}

func (s *server) DestroyTask(ctx context.Context, destroy *wire.Destroy) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, s.driver.Destroy(ctx, destroy.GetId(), destroy.GetForce())
}

func (s *server) SignalTask(ctx context.Context, signal *wire.Signal) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, s.driver.Signal(ctx, signal.GetId(), signal.GetName())
}

func (s *server) TaskStats(query *wire.StatsQuery, stream grpc.ServerStreamingServer[wire.Stats]) error {
	ticks := time.Tick(max(query.GetInterval().AsDuration(), 100*time.Millisecond))
	var last Usage
	var lastAt time.Time
	for {
		usage, err := s.driver.Usage(query.GetId())
		if err != nil {
			return err
		}
		now, cores := time.Now(), 0.0
		if !lastAt.IsZero() {
			cores = max(0, float64(usage.CPU-last.CPU)/float64(now.Sub(lastAt)))
		}
		last, lastAt = usage, now
		// A sample without its usage crashes the agent.
		err = stream.Send(&wire.Stats{Sample: &wire.Stats_Sample{Id: query.GetId(), Time: timestamppb.New(now), Usage: &wire.Stats_Usage{
			Cpu:    &wire.Stats_CPU{Mhz: cores * float64(s.coreMHz.Load()), Percent: cores * 100, Measured: []int32{measuredMHz, measuredPercent}},
			Memory: &wire.Stats_Memory{Rss: usage.RSS, Measured: []int32{measuredRSS}},
		}}})
		if err != nil {
			return err
		}
		select {
		case <-ticks:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func taskOf(t *wire.Task) Task {
	granted, resolver := t.GetResources().GetGranted(), t.GetResolver()
	task := Task{
		ID: t.GetId(), Name: t.GetName(), AllocID: t.GetAllocId(), JobID: t.GetJobId(), Namespace: t.GetNamespace(), NodeID: t.GetNodeId(),
		Config: t.GetMsgpack(), Env: t.GetEnv(), User: t.GetUser(),
		CPUMHz:      int(granted.GetCpu().GetMhz()),
		MemoryMB:    int(granted.GetMemory().GetMb()),
		MemoryMaxMB: int(granted.GetMemory().GetMaxMb()),
		Cores:       t.GetResources().GetLinux().GetCores(),
		HasDevices:  len(t.GetDevices()) > 0,
		HasDNS:      len(resolver.GetServers())+len(resolver.GetSearches())+len(resolver.GetOptions()) > 0,
		AllocDir:    t.GetAllocDir(), Stdout: t.GetStdoutFifo(), Stderr: t.GetStderrFifo(),
	}
	for _, p := range t.GetResources().GetPorts() {
		port := Port{Label: p.GetLabel(), HostIP: p.GetHostIp(), HostPort: int(p.GetHostPort()), To: int(p.GetTo())}
		if port.To <= 0 {
			port.To = port.HostPort
		}
		task.Ports = append(task.Ports, port)
	}
	return task
}

func (e Exit) wire() *wire.Exit {
	return &wire.Exit{Code: int32(e.Code), Signal: int32(e.Signal), OutOfMemory: e.OutOfMemory}
}

// text makes a message fit for protobuf, which refuses to send invalid UTF-8.
func text(message string) string { return strings.ToValidUTF8(message, "?") }
