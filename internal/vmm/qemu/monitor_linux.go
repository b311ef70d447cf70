package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

const maxSessionBytes = 16 << 20

// monitor is one session of QMP, QEMU's control protocol. QEMU serves one at a
// time, so a session lasts for one operation and none can block a Reattach.
type monitor struct {
	requests *json.Encoder
	replies  *json.Decoder
	// span marks a command in the trace of the session's operation.
	span func(command string) telemetry.End
}

func monitorPath(spec vmm.Spec) string { return filepath.Join(process.Dir(spec), "qmp.sock") }

// withMonitor runs f in a new session, which ctx can cut short.
func withMonitor(ctx context.Context, spec vmm.Spec, f func(*monitor) error) error {
	conn, err := process.Dial(ctx, "unix", monitorPath(spec))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	m := &monitor{requests: json.NewEncoder(conn), replies: json.NewDecoder(io.LimitReader(conn, maxSessionBytes))}
	m.span = func(command string) telemetry.End {
		_, end := telemetry.Span(ctx, "qemu "+command)
		return end
	}
	if err = m.greet(); err == nil {
		err = f(m)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("wait for QEMU: %w", ctx.Err())
	}
	return err
}

func (m *monitor) greet() error {
	var greeting json.RawMessage
	if err := m.replies.Decode(&greeting); err != nil {
		return fmt.Errorf("read QEMU's greeting: %w", err)
	}
	return m.execute("qmp_capabilities", nil, nil)
}

// execute runs a command, and decodes what it returns into result unless that is nil.
func (m *monitor) execute(command string, arguments map[string]any, result any) (err error) {
	defer m.span(command)(&err)
	request := struct {
		ID        uint32         `json:"id"`
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
	}{rand.Uint32() | 1, command, arguments}
	if err := m.requests.Encode(request); err != nil {
		return fmt.Errorf("QMP %s: %w", command, err)
	}
	for {
		var reply struct {
			ID     uint32                 `json:"id"`
			Return json.RawMessage        `json:"return"`
			Error  *struct{ Desc string } `json:"error"`
		}
		switch err := m.replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("QMP %s: %w", command, err)
		case reply.ID != request.ID:
			// An event, or the reply to a session that was cut short.
		case reply.Error != nil:
			return fmt.Errorf("QMP %s: %s", command, reply.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}

func (m *monitor) status() (string, error) {
	var result struct{ Status string }
	err := m.execute("query-status", nil, &result)
	return result.Status, err
}
