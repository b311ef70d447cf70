// Package api serves yurt over HTTP: its own /v1 and E2B's routes, as two adapters over one control.Plane. A replica holds
// nothing that it cannot rebuild, so any number can run side by side.
package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/api/e2b"
	v1 "github.com/yurt-sandbox/yurt/api/v1"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/vault"
)

type Config struct {
	// Listen is the address for plain HTTP, and TLSListen the one for HTTPS. One may be empty.
	Listen    string
	TLSListen string
	// TLSCert and TLSKey are PEM files, which are read again when they change.
	TLSCert, TLSKey string
	// Domain is the wildcard domain that serves api.Domain and PORT-ID.Domain. It may be empty.
	Domain string

	// Nomad needs a token with the policy in jobs/policies/api.hcl. Its namespace holds the
	// leader's lock and the installation's id, so all replicas must name the same one;
	// empty means "default".
	Nomad *nomad.Config
	// Vault's token is renewed for as long as the replica runs.
	Vault *vault.API
	// NodeCA, NodeCert and NodeKey are the PEM files of the link to the nodes.
	NodeCA, NodeCert, NodeKey string
	// LinkDir replaces NodeCA, NodeCert and NodeKey: the replica keeps a certificate from Vault there, and renews it.
	LinkDir string

	// Store is where the nodes keep snapshots: an absolute path, or s3://BUCKET/PREFIX.
	// Without it, every call that concerns snapshots is refused. Serve fails if it is another installation's.
	Store string
	// OperatorTenant is the one whose keys may build and remove shared templates. With "" nobody may.
	OperatorTenant string

	// Audit says where the audit log goes. With no sink there is none.
	Audit auditlog.Config

	// MetricsListen is the address of /metrics, which is not for tenants to see. It may be empty.
	MetricsListen string
	// OTLPEndpoint is the collector of traces. If it is empty, the OTEL_* variables may name one.
	OTLPEndpoint string
	// Version is what metrics and traces say of the program.
	Version string

	Logger *slog.Logger // slog.Default() if nil
}

func (c Config) namespace() string { return cmp.Or(c.Nomad.Namespace, nomad.DefaultNamespace) }

// Serve runs a replica until ctx ends, and then stops it gracefully.
func Serve(ctx context.Context, config Config) error {
	if config.Nomad == nil || config.Vault == nil {
		return errors.New("the API needs Nomad and Vault")
	}
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	log := cmp.Or(config.Logger, slog.Default())
	client, err := newNomadClient(*config.Nomad)
	if err != nil {
		return fmt.Errorf("configure the Nomad client: %w", err)
	}
	files, renewLink, err := linkFiles(ctx, config, log)
	if err != nil {
		return err
	}
	link, err := nodeapi.NewLink(files)
	if err != nil {
		return err
	}
	defer link.Close()
	index := tagindex.New(client, config.namespace())
	store, err := openStore(ctx, config, client, index, log, refuse)
	if err != nil {
		return err
	}
	audit, err := auditlog.Open(config.Audit, log)
	if err != nil {
		return err
	}
	defer audit.Close()
	listeners, err := listen(config)
	if err != nil {
		return err
	}

	plane := control.New(control.Config{
		Nomad: client, Dial: func(endpoint string) nodeapi.Node { return link.Node(endpoint) },
		Store: store, Index: index, Vault: config.Vault, Log: log, OperatorTenant: config.OperatorTenant,
	})
	probes := newProbes(ctx, plane.Ready, link.Usable)
	stopMonitor, err := monitor(config, probes, log)
	if err != nil {
		closeAll(listeners)
		return err
	}
	defer stopMonitor()

	// The leader lets go of its lock at once. The rest runs until the last request has ended.
	leading, stopLeading := context.WithCancel(ctx)
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	defer background.Wait()
	defer stopServing()
	defer plane.Close()
	defer stopLeading()
	background.Go(func() { plane.Watch(serving) })
	background.Go(func() { config.Vault.KeepAlive(serving, log) })
	background.Go(func() { renewLink(serving) })
	background.Go(func() { plane.Lead(leading, config.namespace()) })

	own := http.NewServeMux()
	own.Handle("GET /healthz", probes.healthy)
	own.Handle("GET /readyz", probes.ready)
	own.Handle("/", v1.New(plane))
	err = serve(ctx, listeners, audit.Handler(e2b.New(e2b.ServicesOf(plane), e2b.Config{Domain: config.Domain, Logger: log}, own)), log)
	if refusal := context.Cause(ctx); fault.CodeOf(refusal) == fault.Forbidden {
		return refusal
	}
	return err
}

// newNomadClient keeps its connections, and opens fewer than the 100 that an agent allows one address.
func newNomadClient(config nomad.Config) (*nomad.Client, error) {
	if config.HttpClient != nil {
		return nomad.NewClient(&config)
	}
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{
		DialContext:           dialer.DialContext,
		TLSClientConfig:       &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: time.Minute, // longer than any blocking query
		MaxConnsPerHost:       32,
		MaxIdleConnsPerHost:   32,
		IdleConnTimeout:       time.Minute,
	}
	if address, err := url.Parse(config.Address); err == nil && address.Scheme == "unix" {
		config.Address = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", address.Path)
		}
	}
	config.HttpClient = &http.Client{Transport: transport}
	if err := nomad.ConfigureTLS(config.HttpClient, config.TLSConfig); err != nil {
		return nil, err
	}
	config.HttpClient.Transport = telemetry.Transport("nomad", transport)
	return nomad.NewClient(&config)
}

// linkFiles returns the API's end of the link to the nodes, and a function that renews its certificate until its context ends.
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
