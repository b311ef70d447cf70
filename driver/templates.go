package driver

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/sandbox"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const locateTimeout = 30 * time.Second

// locateBuild asks Nomad what a template stands for, through the task's socket and with its identity.
func locateBuild(ctx context.Context, spec sandbox.Spec, reference string) (snapshot.Located, error) {
	secrets := filepath.Join(spec.OwnerDir, spec.Task, "secrets")
	token, err := os.ReadFile(filepath.Join(secrets, fence.TokenFile))
	if err != nil {
		return snapshot.Located{}, fault.Wrap(err, fault.Invalid, "template %.100q is not built in (those are %s), and looking it up needs the task's Nomad token; "+
			"add to the task: identity { file = true }", reference, strings.Join(template.Names(), ", "))
	}
	socket := filepath.Join(secrets, fence.SocketFile)
	if over := len(socket) - fence.MaxSocketPath; over > 0 {
		return snapshot.Located{}, fault.New(fault.Unsupported, "the task has no socket to Nomad, which looking up template %.100q needs, "+
			"since its path is too long; shorten the task's name or the Nomad client's alloc_dir by %d characters", reference, over)
	}
	client, err := nomad.NewClient(&nomad.Config{
		Address: "http://nomad", SecretID: strings.TrimSpace(string(token)),
		HttpClient: &http.Client{Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", socket)
			},
		}},
	})
	if err != nil {
		return snapshot.Located{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	index, err := tagindex.Find(ctx, client)
	if err != nil {
		return snapshot.Located{}, err
	}
	return index.Locate(ctx, spec.Tenant, reference)
}
