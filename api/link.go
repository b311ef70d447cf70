package api

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// linkFiles returns the API's end of the link to the nodes, and what keeps it current until its context ends.
func linkFiles(ctx context.Context, config Config, log *slog.Logger) (nodeapi.TLSFiles, func(context.Context), error) {
	if config.LinkDir == "" {
		return nodeapi.TLSFiles{CA: config.NodeCA, Cert: config.NodeCert, Key: config.NodeKey}, func(context.Context) {}, nil
	}
	renewer := nodeapi.Renewer{Dir: config.LinkDir, Issue: config.Vault.IssueLink}
	if !renewer.Usable() {
		if err := renewer.Renew(ctx); err != nil {
			return nodeapi.TLSFiles{}, nil, fmt.Errorf("get a certificate for the link to the nodes: %w", err)
		}
	}
	return renewer.Files(), func(ctx context.Context) { renewer.Keep(ctx, log) }, nil
}
