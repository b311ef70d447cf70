// Package gatewayd runs the gateways of each tenant in a process of their own, which is not root and outlives the plugin.
//
// The plugin's side is Supervisor and Gateway. It opens a sandbox's sockets and files, hands them over, and says
// what the policy and the lease are. It sends that state whole each time, so a process that is new and one that an
// earlier plugin left are brought up to date in the same way. The other side is server, which never calls the plugin.
//
// A guest may have taken the process over. So the plugin bounds its replies, and kills it if it does not answer.
package gatewayd

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// version is that of the messages below, with the policy in them. Raise it if an older process would
// misread or ignore a change: a plugin replaces a process of another version at once.
const version = 2

const (
	maxRequestBytes, maxReplyBytes = 16 << 20, 2 << 20
	maxFetchBody                   = 1 << 20
	maxFiles                       = 5
	maxMessageBytes                = 1 << 10
)

// op is what a request asks for. Each call has a connection of its own, and hanging up cancels it.
type op string

const (
	opPut     op = "put"     // make State that of the sandbox
	opClose   op = "close"   // end its traffic
	opRelease op = "release" // revoke its Vault token, and forget it
	opForget  op = "forget"  // close and forget Strays
	opReport  op = "report"
	opSent    op = "sent"
	opExplain op = "explain"
	opFetch   op = "fetch" // the response's body follows the reply, in HTTP's chunks
	opWarm    op = "warm"
	opCheck   op = "check"
	opLogin   op = "login"
)

type request struct {
	Version int           `json:"version"`
	Op      op            `json:"op"`
	VM      string        `json:"vm,omitempty"`
	State   state         `json:"state,omitzero"`
	Strays  []string      `json:"strays,omitempty"`
	Policy  policy.Policy `json:"policy,omitzero"`
	Secret  string        `json:"secret,omitempty"`
	Method  string        `json:"method,omitempty"`
	URL     string        `json:"url,omitempty"`
	Header  http.Header   `json:"header,omitempty"`
	Body    []byte        `json:"body,omitempty"`
	// Peers counts in a put, so that a new process has it before any traffic, and in a report, which comes every round.
	Peers []netip.Addr `json:"peers,omitempty"`
}

// state is what the plugin wants for one sandbox.
type state struct {
	ID string `json:"id"`
	// Broker says whether the sandbox uses Vault, to which it logs in with JWT.
	Broker bool   `json:"broker,omitempty"`
	JWT    string `json:"jwt,omitempty"`
	// Without Open the rest is unset, and the sandbox's traffic stays as it is.
	Open   bool           `json:"open,omitempty"`
	Pool   policy.Policy  `json:"pool"`
	Policy policy.Policy  `json:"policy"`
	Since  time.Time      `json:"since"`
	Sent   audit.Outbound `json:"sent"`
	// Lease is nil if the sandbox needs none. It shortens an earlier one only with Cut, which also resets the connections.
	Lease *deadline `json:"lease,omitempty"`
	Cut   bool      `json:"cut,omitempty"`
}

type reply struct {
	Failure *failure `json:"failure,omitempty"`
	// NeedsFiles asks for the put again with descriptors: the Vault session's file, and for an open sandbox its egress.Files.
	NeedsFiles bool           `json:"needs_files,omitempty"`
	Report     report         `json:"report,omitzero"`
	Sent       outbound       `json:"sent,omitzero"`
	Decision   audit.Decision `json:"decision,omitzero"`
	User       string         `json:"user,omitempty"`
	Password   string         `json:"password,omitempty"`
	Status     int            `json:"status,omitempty"`
	Header     http.Header    `json:"header,omitempty"`
	Length     int64          `json:"length,omitempty"`
}

// outbound has an array in the place of Latest, so that a reply of tiny elements cannot decode into a huge slice.
type outbound struct {
	audit.Outbound
	Latest [audit.MaxLatest]*audit.Decision `json:"latest"`
}

// failure is an error on its way to the plugin. Detail is only for the log.
type failure struct {
	Code    fault.Code `json:"code"`
	Message string     `json:"message"`
	Detail  string     `json:"detail"`
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	public := fault.Public(err)
	f := &failure{Code: public.Code, Message: public.Message}
	if err.Error() != public.Message {
		f.Detail = err.Error()
	}
	return f
}

// err passes on only the codes that a gateway has cause to give. Others, such as KeyRevoked, make the plugin or the API act.
func (f *failure) err() error {
	if f == nil {
		return nil
	}
	message, detail := audit.Printable(f.Message, maxMessageBytes), audit.Printable(f.Detail, maxMessageBytes)
	switch {
	case !slices.Contains([]fault.Code{fault.Invalid, fault.Forbidden, fault.NotFound, fault.TooLarge, fault.Unavailable}, f.Code):
		return errors.New("the gateway: " + detail)
	case detail == "":
		return fault.New(f.Code, "%s", message)
	}
	return fault.Wrap(errors.New(detail), f.Code, "%s", message)
}

// send writes a message: four bytes of length, which carry the descriptors, and then JSON.
func send(conn *net.UnixConn, message any, files ...*os.File) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		var fds []int
		for _, file := range files {
			fds = append(fds, int(file.Fd()))
		}
		rights = unix.UnixRights(fds...)
	}
	if _, _, err := conn.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, uint32(len(text))), rights, nil); err != nil {
		return err
	}
	_, err = conn.Write(text)
	return err
}

// receiveReply takes no descriptors: a plain read discards them.
func receiveReply(conn io.Reader) (r reply, err error) {
	var length [4]byte
	if _, err = io.ReadFull(conn, length[:]); err == nil {
		err = decode(conn, length, maxReplyBytes, &r)
	}
	return r, err
}

// receiveRequest returns the files that came, also with an error.
func receiveRequest(conn *net.UnixConn) (r request, files []*os.File, _ error) {
	var length [4]byte
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, controlSize, _, _, err := conn.ReadMsgUnix(length[:], control)
	if err != nil {
		return r, nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) == 1 {
		fds, _ := unix.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "the sandbox's file"))
		}
	}
	if _, err = io.ReadFull(conn, length[n:]); err == nil {
		err = decode(conn, length, maxRequestBytes, &r)
	}
	return r, files, err
}

func decode(conn io.Reader, length [4]byte, limit uint32, into any) error {
	size := binary.BigEndian.Uint32(length[:])
	if size > limit {
		return fmt.Errorf("a message has %d bytes, and may have %d", size, limit)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(conn, text); err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
