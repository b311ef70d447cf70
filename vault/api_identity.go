package vault

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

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
