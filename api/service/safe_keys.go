package service

import (
	"context"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// safeKeyLifetime is how long a replica keeps a key, and so how long a revocation takes to close what that opens.
const safeKeyLifetime = 30 * time.Second

// safeKeys holds what the nodes have lately answered. The zero value is ready.
type safeKeys struct {
	answers sync.Map // node.SafeKeyRequest to *safeKeyAnswer
}

type safeKeyAnswer struct {
	done chan struct{}
	key  snapshot.SafeKey
	err  error
	kept bool
}

// get lets one caller at a time fetch a key, since that may take a VM.
func (k *safeKeys) get(ctx context.Context, request node.SafeKeyRequest, fetch func() (snapshot.SafeKey, error)) (snapshot.SafeKey, error) {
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
		select {
		case <-ctx.Done():
			return snapshot.SafeKey{}, ctx.Err()
		case <-answer.done:
		}
		if answer.kept {
			return answer.key, answer.err
		}
	}
}
