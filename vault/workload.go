package vault

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/linkcert"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Where yurt's own jobs run in Nomad. Each one's name is also its Vault role's, and its identity's audience.
const (
	SystemNamespace = "yurt-system"
	APIJob          = "yurt-api"
	NodeJob         = "yurt-node"
	// NodeIdentityName is the name of the node job's workload identity.
	NodeIdentityName = "yurt_node"
)

// workloadTokenTTL is how long the token of one login lasts.
const workloadTokenTTL = time.Hour

// ownJob is one of yurt's own jobs, as Vault knows it.
type ownJob struct{ name, identity, policy string }

var (
	apiJob  = ownJob{APIJob, "yurt_api", apiPolicy}
	nodeJob = ownJob{NodeJob, NodeIdentityName, nodePolicy}
)

// role admits that job alone. Only operators can submit jobs to its namespace.
func (j ownJob) role(namespace string) object {
	return jwtRole(j.identity, j.name, object{"nomad_namespace": namespace, "nomad_job_id": j.name}, object{
		"user_claim":     "sub",
		"token_policies": []string{j.policy},
		"token_type":     "batch",
		"token_ttl":      seconds(workloadTokenTTL),
	})
}

// workload logs in as one of yurt's own jobs.
type workload struct {
	client *api.Client
	layout
	job     ownJob
	jwtFile string // Nomad rewrites it before it expires
}

func (w workload) login(ctx context.Context) (*api.SecretAuth, error) {
	jwt, err := os.ReadFile(w.jwtFile)
	if err != nil {
		return nil, fmt.Errorf("read the workload identity %s: %w", w.job.identity, err)
	}
	reply, err := loginJWT(ctx, w.client, w.jwtMount, w.job.name, string(jwt))
	if err != nil {
		return nil, fmt.Errorf("log in to Vault with the role %s, which `yurt install` makes: %w", w.job.name, err)
	}
	return reply.Auth, nil
}

// NodeIdentity is what a node does in Vault for itself, and for no sandbox.
type NodeIdentity struct{ workload }

// Identity takes the file with the workload identity of the job NodeJob. It makes no call to Vault.
func (n *Node) Identity(jwtFile string) NodeIdentity {
	return NodeIdentity{workload{n.client, n.layout, nodeJob, jwtFile}}
}

func (n NodeIdentity) IssueLink(ctx context.Context) (linkcert.PEM, error) {
	auth, err := n.login(ctx)
	if err != nil {
		return linkcert.PEM{}, err
	}
	return n.issueLink(ctx, as(n.client, auth.ClientToken), LinkNode)
}

func (n NodeIdentity) StoreKeys(ctx context.Context) (StoreKeys, error) {
	auth, err := n.login(ctx)
	if err != nil {
		return StoreKeys{}, err
	}
	return n.readStoreKeys(ctx, as(n.client, auth.ClientToken))
}

const (
	// loginEvery is short beside a token's life, so that an outage of Vault seldom outlasts the token.
	loginEvery = 5 * time.Minute
	loginRetry = 2 * time.Second
)

// apiIdentity holds the token of the latest login as the job APIJob.
type apiIdentity struct {
	workload
	auth atomic.Pointer[api.SecretAuth]
}

// LoginAPI logs in with the workload identity in jwtFile. API.KeepAlive does so again before the token expires.
func LoginAPI(ctx context.Context, cfg Config, jwtFile string) (*API, error) {
	client, layout, err := cfg.connect()
	if err != nil {
		return nil, err
	}
	id := &apiIdentity{workload: workload{client, layout, apiJob, jwtFile}}
	if err := id.refresh(ctx); err != nil {
		return nil, err
	}
	calls := client.WithRequestCallbacks(func(r *api.Request) { r.ClientToken = id.auth.Load().ClientToken })
	return &API{vault: calls.Logical(), layout: layout, identity: id}, nil
}

func (id *apiIdentity) refresh(ctx context.Context) error {
	auth, err := id.login(ctx)
	if err == nil {
		id.auth.Store(auth)
	}
	return err
}

func (id *apiIdentity) keepAlive(ctx context.Context, log *slog.Logger) {
	for failing := false; ; {
		pause := min(loginEvery, time.Duration(id.auth.Load().LeaseDuration)*time.Second/3)
		if failing || pause == 0 {
			pause = loginRetry
		}
		if wait.For(ctx, pause) != nil {
			return
		}
		err := id.refresh(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("cannot replace the API's Vault token", "error", err)
		}
		failing = err != nil
	}
}

type StoreKeys = bucket.Keys

// storeKeys lies outside yurt/, which the API may write and the gateways read.
func (l layout) storeKeys() entry { return entry{l.kvMount, "yurt-system/store"} }

func (a *API) StoreKeys(ctx context.Context) (StoreKeys, error) { return a.readStoreKeys(ctx, a.vault) }

func (a *Admin) StoreKeys(ctx context.Context) (StoreKeys, error) {
	return a.readStoreKeys(ctx, a.client.Logical())
}

func (l layout) readStoreKeys(ctx context.Context, vault *api.Logical) (StoreKeys, error) {
	at := l.storeKeys()
	reply, err := vault.ReadWithContext(ctx, at.data())
	if err != nil {
		return StoreKeys{}, fmt.Errorf("read the store's credentials from Vault: %w", err)
	}
	var stored struct {
		Data struct {
			ID      string `json:"access_key_id"`
			Secret  string `json:"secret_access_key"`
			Session string `json:"session_token"`
		}
	}
	if decode(reply, &stored) != nil || stored.Data.ID == "" || stored.Data.Secret == "" {
		return StoreKeys{}, fmt.Errorf("Vault has no credentials for the store: run `vault kv put -mount=%s %s access_key_id=... secret_access_key=...`", at.mount, at.key)
	}
	return StoreKeys(stored.Data), nil
}
