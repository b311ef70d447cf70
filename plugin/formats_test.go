package plugin

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/plugin/internal/wire"
)

// Nomad keeps the handle, and gives it to whichever plugin runs next.
func TestFormatOfAHandle(t *testing.T) {
	var recovered Task
	var version int
	s := &server{about: About{HandleVersion: 1}, driver: fakeDriver{
		start:   func(Task) error { return nil },
		recover: func(task Task, v int) { recovered, version = task, v },
	}}
	start := &wire.Start{Task: &wire.Task{
		Id: "id", Name: "vm", Msgpack: []byte("config"), Env: map[string]string{"NAME": "value"}, User: "user",
		AllocDir: "/alloc", StdoutFifo: "/stdout", StderrFifo: "/stderr", AllocId: "alloc", JobId: "job", Namespace: "acme", NodeId: "node",
		Resources: &wire.Task_Resources{
			Granted: &wire.Task_Granted{Cpu: &wire.Task_CPU{Mhz: 1000}, Memory: &wire.Task_Memory{Mb: 512, MaxMb: 1024}},
			Linux:   &wire.Task_Linux{Cores: "0-1"}, Ports: []*wire.Task_Port{{Label: "http", HostPort: 20000, To: 80, HostIp: "127.0.0.1"}},
		},
		Devices:  []*wire.Task_Device{{Path: "/device"}},
		Resolver: &wire.Task_Resolver{Servers: []string{"server"}, Searches: []string{"search"}, Options: []string{"option"}},
	}}
	if err := golden.AllSet(start); err != nil {
		t.Error(err)
	}
	reply, err := s.StartTask(t.Context(), start)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := proto.Marshal(reply.GetHandle())
	if err != nil {
		t.Fatal(err)
	}
	golden.Bytes(t, "handle.hex", fmt.Appendf(nil, "%x\n", encoded))

	handle := new(wire.Handle)
	stored, err := hex.DecodeString(strings.TrimSpace(string(golden.Read(t, "handle.hex"))))
	if err != nil || proto.Unmarshal(stored, handle) != nil {
		t.Fatal("the handle does not decode:", err)
	}
	_, err = s.RecoverTask(t.Context(), &wire.Recover{Handle: handle})
	golden.Equal(t, version, err, 1)
	golden.Equal(t, recovered, nil, Task{
		ID: "id", Name: "vm", AllocID: "alloc", JobID: "job", Namespace: "acme", NodeID: "node", User: "user",
		CPUMHz: 1000, MemoryMB: 512, MemoryMaxMB: 1024, Cores: "0-1", Ports: []Port{{Label: "http", HostIP: "127.0.0.1", HostPort: 20000, To: 80}},
		HasDevices: true, HasDNS: true, AllocDir: "/alloc", Stdout: "/stdout", Stderr: "/stderr",
	})
}
