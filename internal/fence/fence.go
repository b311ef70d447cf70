// Package fence is how a node learns whether it may still run a sandbox that could be recovered elsewhere.
// It reads two of the API's Variables, through Nomad's Task API and as the sandbox's own allocation.
// docs/internals/recovery.md has the protocol.
package fence

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

const (
	// Prefix and a node's id name the Variable that exists while the leader suspects any of the tenant's sandboxes there.
	Prefix = "yurt/fences/"
	// RecordsPrefix and a sandbox's id name its record.
	RecordsPrefix = "yurt/sandboxes/"

	// StartLease is how long a resumed sandbox runs before its record must name it.
	StartLease = 20 * time.Second

	// TokenFile is where Nomad writes `identity { file = true }`, in a task's secrets directory.
	TokenFile = "nomad_token"
	// SocketFile is the task's way to Nomad's API, in the same directory.
	SocketFile = "api.sock"

	formatVersion = "1"
	maxReply      = 1 << 20
)

// Outlast is how long to wait, by another machine's clock, for a lease to have lapsed.
// It allows for clocks that differ in speed, and for a Nomad leader that has not yet noticed its successor.
func Outlast(lease time.Duration) time.Duration { return lease + lease/10 + 2*time.Second }

// Reader reads one tenant's Variables for one node. Every read goes to Nomad's leader.
type Reader struct {
	secrets, tenant, nodeID string
	transport               *http.Transport
}

// NewReader takes the secrets directory of a task, which has the task's token and its socket to Nomad.
func NewReader(secrets, tenant, nodeID string) *Reader {
	return &Reader{secrets: secrets, tenant: tenant, nodeID: nodeID, transport: Transport(secrets)}
}

// Transport reaches Nomad through the socket in a task's secrets directory.
func Transport(secrets string) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(secrets, SocketFile))
		},
	}
}

// Raised reports whether the node's fence exists.
func (f *Reader) Raised(ctx context.Context) (bool, error) {
	items, err := f.read(ctx, Prefix+f.nodeID)
	return items != nil, err
}

// Verdict reads a sandbox's record, and judges the VM of one generation by it.
func (f *Reader) Verdict(ctx context.Context, id string, generation int) (lifecycle.Verdict, error) {
	items, err := f.read(ctx, RecordsPrefix+id)
	if err != nil {
		return lifecycle.Undecided, err
	}
	return Judge(id, items, generation)
}

// Judge is Reader.Verdict for the items of the record's Variable, which are nil if there is none.
func Judge(id string, items map[string]string, generation int) (lifecycle.Verdict, error) {
	if items == nil {
		return lifecycle.Unrecorded, nil
	}
	var r lifecycle.Record
	if items["version"] != formatVersion || json.Unmarshal([]byte(items["value"]), &r) != nil {
		return lifecycle.Undecided, fault.New(fault.Unsupported, "this node cannot read the record of sandbox %s; upgrade its plugin", id)
	}
	return r.Verdict(generation), nil
}

// read returns a Variable's items, or nil if there is no such Variable.
func (f *Reader) read(ctx context.Context, path string) (map[string]string, error) {
	token, err := os.ReadFile(filepath.Join(f.secrets, TokenFile))
	if err != nil {
		return nil, errNoAnswer(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://nomad/v1/var/"+path+"?namespace="+url.QueryEscape(f.tenant), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Nomad-Token", strings.TrimSpace(string(token)))
	reply, err := f.transport.RoundTrip(request)
	if err != nil {
		return nil, f.explain(err)
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return nil, nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fault.New(fault.Forbidden, "Nomad does not let the pool's tasks read %s, which snapshots.recover_after needs; "+
			"run `yurt tenant create %s` to give them the policy", path, f.tenant)
	default:
		return nil, errNoAnswer(fmt.Errorf("read %s: %s", path, reply.Status))
	}
	variable := struct{ Items map[string]string }{map[string]string{}}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(&variable); err != nil || variable.Items == nil {
		return nil, errNoAnswer(fmt.Errorf("the reply for %s is no Variable", path))
	}
	return variable.Items, nil
}

// SocketPathExcess is positive if the path of a task's socket is too long. Nomad then makes no socket, and tells only its log.
func SocketPathExcess(secrets string) int {
	const linuxLimit = 107
	return len(filepath.Join(secrets, SocketFile)) - linuxLimit
}

func (f *Reader) explain(err error) error {
	if over := SocketPathExcess(f.secrets); over > 0 {
		return fault.New(fault.Unsupported, "the task has no socket to Nomad, which snapshots.recover_after needs, "+
			"since its path is too long; shorten the Nomad client's alloc_dir by %d characters", over)
	}
	return errNoAnswer(err)
}

func errNoAnswer(cause error) error {
	return fault.Wrap(cause, fault.Unavailable, "the node cannot read from Nomad")
}
