package driver

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/template"
)

const locateTimeout = 30 * time.Second

func locateBuild(ctx context.Context, spec sandbox.Spec, reference string) (snapshot.Located, error) {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	index, err := indexOfTask(ctx, spec, fmt.Sprintf("template %.100q is not built in (those are %s)", reference, strings.Join(template.Names(), ", ")))
	if err != nil {
		return snapshot.Located{}, err
	}
	return index.Locate(ctx, spec.Tenant, reference)
}

func resolveName(ctx context.Context, spec sandbox.Spec) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	index, err := indexOfTask(ctx, spec, fmt.Sprintf("from_snapshot %.100q is not an id", spec.FromSnapshot))
	if err != nil {
		return "", err
	}
	return index.NamesOf(spec.Tenant).Resolve(ctx, spec.FromSnapshot)
}

// indexOfTask reaches Nomad through the task's socket and with its identity. why starts the error for a task that lacks either.
func indexOfTask(ctx context.Context, spec sandbox.Spec, why string) (*tagindex.Index, error) {
	secrets := filepath.Join(spec.OwnerDir, spec.Task, "secrets")
	token, err := os.ReadFile(filepath.Join(secrets, fence.TokenFile))
	if err != nil {
		return nil, fault.Wrap(err, fault.Invalid, "%s, and looking it up needs the task's Nomad token; add to the task: identity { file = true }", why)
	}
	if over := fence.SocketPathExcess(secrets); over > 0 {
		return nil, fault.New(fault.Unsupported, "%s, and looking it up needs the task's socket to Nomad, "+
			"whose path is too long; shorten the task's name or the Nomad client's alloc_dir by %d characters", why, over)
	}
	client, err := nomad.NewClient(&nomad.Config{
		Address: "http://nomad", SecretID: strings.TrimSpace(string(token)),
		HttpClient: &http.Client{Transport: fence.Transport(secrets)},
	})
	if err != nil {
		return nil, err
	}
	return tagindex.Find(ctx, client)
}
