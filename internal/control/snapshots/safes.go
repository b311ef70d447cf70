package snapshots

import (
	"context"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Safes opens what the API has sealed under a tenant's key: builds' logs, uploads and the metadata of ended sandboxes.
type Safes struct {
	TokenKeys *auth.TokenKeys
	Claimer   *claim.Claimer
	Store     *snapshot.Store

	keys safeKeys
}

// safeKeyLifetime is how long a replica keeps a key, and so how long a revocation takes to close what that opens.
const safeKeyLifetime = 30 * time.Second

// safeKeys caches what the nodes have lately answered. The zero value is ready.
type safeKeys struct {
	answers sync.Map // nodeapi.SafeKeyRequest to *safeKeyAnswer
}

type safeKeyAnswer struct {
	done chan struct{}
	key  snapshot.SafeKey
	err  error
	kept bool
}

// get lets one caller at a time fetch a key, since that may take a VM.
func (k *safeKeys) get(ctx context.Context, request nodeapi.SafeKeyRequest, fetch func() (snapshot.SafeKey, error)) (snapshot.SafeKey, error) {
	for {
		stored, found := k.answers.LoadOrStore(request, &safeKeyAnswer{done: make(chan struct{})})
		answer := stored.(*safeKeyAnswer)
		if !found {
			defer close(answer.done)
			answer.key, answer.err = fetch()
			if answer.kept = answer.err == nil || fault.CodeOf(answer.err) == fault.Unsupported; answer.kept {
				time.AfterFunc(safeKeyLifetime, func() { k.answers.Delete(request) })
			} else {
				k.answers.Delete(request)
			}
			return answer.key, answer.err
		}
		if err := wait.Until(ctx, answer.done); err != nil {
			return snapshot.SafeKey{}, err
		}
		if answer.kept {
			return answer.key, answer.err
		}
	}
}

// On opens the safe in which the caller's tenant has sealed objects in repo.
func (sf *Safes) On(ctx context.Context, c auth.Caller, repo *snapshot.Repository) (*snapshot.Safe, error) {
	key, err := sf.TokenKeys.Of(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	return repo.Safe(key, func(ctx context.Context, dataKey string) (snapshot.SafeKey, error) {
		request := nodeapi.SafeKeyRequest{Tenant: c.Tenant, DataKey: dataKey}
		return sf.keys.get(ctx, request, func() (snapshot.SafeKey, error) {
			return claim.WithTenantKey(ctx, sf.Claimer, c.Tenant, func(n nodeapi.Node) (snapshot.SafeKey, error) { return n.SafeKey(ctx, request) })
		})
	}), nil
}

// Own opens the safe in the tenant's own repository. That has its uploads and cached steps, also those for shared templates.
func (sf *Safes) Own(ctx context.Context, c auth.Caller) (*snapshot.Safe, error) {
	repo, err := sf.Store.TenantRepository(c.Tenant)
	if err != nil {
		return nil, err
	}
	return sf.On(ctx, c, repo)
}
