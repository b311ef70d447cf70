package plugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/yurt-sandbox/yurt/plugin/internal/wire"
)

// fakeDriver does what a test gives it, and panics at any other call.
type fakeDriver struct {
	Driver
	start   func(Task) error
	recover func(Task, int)
	wait    func() (Exit, error)
	exec    func(Command) (Exit, error)
}

func (d fakeDriver) Start(_ context.Context, task Task) error   { return d.start(task) }
func (d fakeDriver) Recover(task Task, version int)             { d.recover(task, version) }
func (d fakeDriver) Wait(context.Context, string) (Exit, error) { return d.wait() }
func (d fakeDriver) Exec(_ context.Context, _ string, command Command) (Exit, error) {
	return d.exec(command)
}

func TestAHandleRecoversItsTaskAndHoldsNoToken(t *testing.T) {
	var started, recovered Task
	var version int
	s := &server{about: About{HandleVersion: 7}, driver: fakeDriver{
		start:   func(task Task) error { started = task; return nil },
		recover: func(task Task, v int) { recovered, version = task, v },
	}}
	reply, err := s.StartTask(t.Context(), &wire.Start{Task: &wire.Task{
		Id: "id", AllocId: "alloc", Env: map[string]string{"VAULT_TOKEN": "canary"}, Msgpack: []byte("canary"),
	}})
	if err != nil || started.Env["VAULT_TOKEN"] != "canary" {
		t.Fatalf("the driver got %+v, %v", started, err)
	}
	if stored, err := proto.Marshal(reply); err != nil || bytes.Contains(stored, []byte("canary")) {
		t.Errorf("Nomad would store %q, %v", stored, err)
	}
	_, err = s.RecoverTask(t.Context(), &wire.Recover{Handle: reply.GetHandle()})
	if err != nil || recovered.ID != "id" || recovered.AllocID != "alloc" || version != 7 {
		t.Errorf("recovered %+v with version %d, %v", recovered, version, err)
	}
}

func TestALostTaskIsNoSuccess(t *testing.T) {
	s := &server{driver: fakeDriver{wait: func() (Exit, error) { return Exit{OutOfMemory: true}, errors.New("gone \xff") }}}
	ended, err := s.WaitTask(t.Context(), &wire.TaskRef{})
	if err != nil || ended.GetExit().GetCode() == 0 || !ended.GetExit().GetOutOfMemory() || ended.GetError() != "gone ?" {
		t.Errorf("got %v, %v", ended, err)
	}

	// A wait that Nomad gave up says nothing about the task.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if ended, err := s.WaitTask(ctx, &wire.TaskRef{}); err == nil {
		t.Errorf("a cancelled wait reported %v", ended)
	}
}

func TestAPortWithoutToKeepsItsNumber(t *testing.T) {
	task := taskOf(&wire.Task{Resources: &wire.Task_Resources{Ports: []*wire.Task_Port{
		{HostPort: 1000}, {HostPort: 2000, To: -1}, {HostPort: 3000, To: 80},
	}}})
	if want := []Port{{HostPort: 1000, To: 1000}, {HostPort: 2000, To: 2000}, {HostPort: 3000, To: 80}}; !slices.Equal(task.Ports, want) {
		t.Errorf("got %+v, want %+v", task.Ports, want)
	}
}

func TestAScriptsOutputIsBounded(t *testing.T) {
	s := &server{driver: fakeDriver{exec: func(command Command) (Exit, error) {
		_, err := io.Copy(command.Stdout, io.MultiReader(strings.NewReader("head"), bytes.NewReader(make([]byte, 3*maxScriptOutput))))
		return Exit{Code: 2}, err
	}}}
	result, err := s.ExecTask(t.Context(), &wire.Script{})
	if out := result.GetStdout(); err != nil || len(out) != maxScriptOutput || !bytes.HasPrefix(out, []byte("head")) || result.GetExit().GetCode() != 2 {
		t.Errorf("got %d bytes and %v, %v", len(out), result.GetExit(), err)
	}
}

type fakeExecStream struct {
	grpc.ServerStream
	ctx context.Context
	in  []*wire.ExecInput
	out []*wire.ExecOutput
}

func (s *fakeExecStream) Context() context.Context { return s.ctx }

func (s *fakeExecStream) Send(output *wire.ExecOutput) error {
	s.out = append(s.out, proto.CloneOf(output))
	return nil
}

// Recv keeps the stream open after the last input, as Nomad does.
func (s *fakeExecStream) Recv() (input *wire.ExecInput, err error) {
	if len(s.in) == 0 {
		<-s.ctx.Done()
		return nil, s.ctx.Err()
	}
	input, s.in = s.in[0], s.in[1:]
	return input, nil
}

func TestExecPassesInputItsEndAndTheNewestSize(t *testing.T) {
	s := &server{driver: fakeDriver{exec: func(command Command) (Exit, error) {
		_, err := io.Copy(command.Stdout, command.Stdin)
		return Exit{Code: (<-command.Resize).Rows}, err
	}}}
	stream := &fakeExecStream{ctx: t.Context(), in: []*wire.ExecInput{
		{Setup: &wire.ExecInput_Setup{}},
		{Size: &wire.ExecInput_Size{Rows: 24}},
		{Size: &wire.ExecInput_Size{Rows: 50}},
		{Stdin: &wire.Chunk{Data: []byte("piped"), Close: true}},
	}}
	if err := s.ExecTaskStreaming(stream); err != nil || len(stream.out) != 2 {
		t.Fatalf("got %v, %v", stream.out, err)
	}
	if last := stream.out[1]; string(stream.out[0].GetStdout().GetData()) != "piped" || !last.GetExited() || last.GetExit().GetCode() != 50 {
		t.Errorf("got %v", stream.out)
	}
}

func TestLogLinesHaveTheKeysThatNomadReads(t *testing.T) {
	var out bytes.Buffer
	Logger(&out).Warn("careful", "sandbox", "i1")
	var line map[string]string
	if err := json.Unmarshal(out.Bytes(), &line); err != nil || line["@level"] != "warn" || line["@message"] != "careful" || line["@timestamp"] == "" || line["sandbox"] != "i1" {
		t.Errorf("got %s, %v", &out, err)
	}
}
