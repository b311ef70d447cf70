package service

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

// noteTarget names what a request is about, where its route does not.
func noteTarget(ctx context.Context, target string) {
	auditlog.Note(ctx, func(e *auditlog.Entry) {
		if e.Target == "" {
			e.Target = target
		}
	})
}

func noteCreated(ctx context.Context, id string) {
	auditlog.Note(ctx, func(e *auditlog.Entry) { e.Created = append(e.Created, id) })
}

func noteSecrets(ctx context.Context, credentials []policy.Credential) {
	auditlog.Note(ctx, func(e *auditlog.Entry) {
		for _, credential := range credentials {
			e.Secrets = append(e.Secrets, credential.Secret)
		}
	})
}

// NoteToken tells the audit log that the request has shown the sandbox's access token, or a URL signed with it.
func NoteToken(ctx context.Context, ref Ref) {
	auditlog.Note(ctx, func(e *auditlog.Entry) {
		e.Tenant, e.KeyID, e.Via, e.Target = ref.Tenant, ref.creator, auditlog.ViaToken, ref.ID
	})
}

// checkSecrets refuses what a request itself names, before a node is asked. The node checks the whole policy.
func (c Caller) checkSecrets(ctx context.Context, request policy.Request) error {
	noteSecrets(ctx, request.Credentials)
	return policy.Policy(request).OnlySecrets(c.Secrets)
}
