package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/linkcert"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/vault"
)

const grantVersion = 1

// errNoNodeJob keeps no job's sandbox from starting, and must not: the node job needs a healthy driver too.
var errNoNodeJob = errors.New("the job " + vault.NodeJob + " has not run on this node; `yurt install` runs it")

// grant is what the latest task of the node job brought. It outlasts that task, since a
// drain may stop it while sandboxes still upload.
type grant struct {
	Version      int    `json:"version"`
	TaskID       string `json:"task_id"`
	Boot         string `json:"boot"`
	IdentityFile string `json:"identity_file"`
	Address      string `json:"address"`
}

// nodeIdentity is what the node holds for itself, in a directory: its grant and its certificate.
type nodeIdentity struct {
	dir   string
	vault *vault.Node // nil if the plugin has no vault block
	// failure is why the latest certificate was not issued, or nil.
	failure atomic.Pointer[error]
}

func (id *nodeIdentity) grantFile() string { return filepath.Join(id.dir, "grant.json") }

func (id *nodeIdentity) grant() (g grant, err error) {
	text, err := os.ReadFile(id.grantFile())
	if errors.Is(err, fs.ErrNotExist) {
		return g, errNoNodeJob
	} else if err != nil {
		return g, err
	}
	if err := json.Unmarshal(text, &g); err != nil || g.Version != grantVersion {
		return grant{}, fmt.Errorf("%s is damaged, or from a newer plugin; restart this node's task of the job %s", id.grantFile(), vault.NodeJob)
	}
	return g, nil
}

func (id *nodeIdentity) accept(g grant) error {
	g.Version, g.Boot = grantVersion, bootID()
	if err := os.MkdirAll(id.dir, 0o700); err != nil {
		return err
	}
	return atomicfile.WriteJSON(id.grantFile(), g, 0o600)
}

func bootID() string {
	text, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(text))
}

func (id *nodeIdentity) inVault() (vault.NodeIdentity, error) {
	if id.vault == nil {
		return vault.NodeIdentity{}, errors.New("the plugin's config has no vault block")
	}
	g, err := id.grant()
	return id.vault.Identity(g.IdentityFile), err
}

func (id *nodeIdentity) storeKeys(ctx context.Context) (bucket.Keys, error) {
	self, err := id.inVault()
	if err != nil {
		return bucket.Keys{}, err
	}
	return self.StoreKeys(ctx)
}

// renewer tells report whenever issuing begins to fail, and when it first works or works again.
func (id *nodeIdentity) renewer(report func(string)) nodeapi.Renewer {
	var last string
	return nodeapi.Renewer{Dir: id.dir, Issue: func(ctx context.Context) (issued linkcert.PEM, err error) {
		self, err := id.inVault()
		if err == nil {
			issued, err = self.IssueLink(ctx)
		}
		if ctx.Err() != nil {
			return issued, err
		}
		id.failure.Store(&err)
		news := "The node has its certificate"
		if err != nil {
			news = "The node cannot get a certificate: " + err.Error()
		}
		if news != last {
			report(news)
		}
		last = news
		return issued, err
	}}
}

// unlinkedError says why a node that takes its certificate from the node job has no endpoint.
type unlinkedError struct{ cause error }

func (e unlinkedError) Error() string { return "the API cannot reach this node: " + e.cause.Error() }

// link returns the endpoint's files and the address to publish.
func (id *nodeIdentity) link(e endpointConfig) (files nodeapi.TLSFiles, address string, err error) {
	if e.hasFiles() {
		return nodeapi.TLSFiles{CA: e.CAFile, Cert: e.CertFile, Key: e.KeyFile}, e.advertised(), nil
	}
	g, err := id.grant()
	if err != nil {
		return files, "", unlinkedError{err}
	}
	renewer := nodeapi.Renewer{Dir: id.dir}
	if !renewer.Usable() {
		cause := errors.New("it has no valid certificate; see the job " + vault.NodeJob)
		if failure := id.failure.Load(); failure != nil && *failure != nil {
			cause = *failure
		}
		return files, "", unlinkedError{cause}
	}
	if address = e.advertised(); e.needsAddress() {
		_, port, _ := net.SplitHostPort(e.Listen)
		address = net.JoinHostPort(g.Address, port)
	}
	return renewer.Files(), address, nil
}
