// Package checks is the API's part of `yurt doctor`: a replica tries Nomad, Vault, the nodes and the store with its own credentials.
package checks

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/vault"
)

type Checker struct {
	Nomad *nomad.Client
	Nodes *cluster.Nodes
	Store *snapshot.Store
	Vault *vault.API
	Log   *slog.Logger
}

// checkWithin lets a hung part show as a failed check, and not as a hung request.
const checkWithin = 25 * time.Second

// Check is what a replica found of one part that it needs.
type Check struct {
	Name string
	// Detail is what was found. With a Code, it is what is wrong and how to mend it.
	Detail string
	Code   fault.Code
}

// Run tries, with this replica's own credentials, each part that serving the caller's tenant needs.
func (ch *Checker) Run(ctx context.Context, c auth.Caller) []Check {
	ctx, cancel := context.WithTimeout(ctx, checkWithin)
	defer cancel()
	tries := []struct {
		name string
		try  func(context.Context, string) (string, error)
	}{
		{"api to nomad", ch.checkRights},
		{"api to vault", ch.checkVault},
		{"link", ch.checkLink},
		{"store", ch.CheckStore},
	}
	checks := make([]Check, len(tries))
	var trying sync.WaitGroup
	for i, t := range tries {
		trying.Go(func() {
			found, err := t.try(ctx, c.Tenant)
			if err != nil {
				found = fault.Public(err).Message
				ch.Log.Warn("a check failed", "check", t.name, "tenant", c.Tenant, "error", err)
			}
			checks[i] = Check{Name: t.name, Detail: found, Code: fault.CodeOf(err)}
		})
	}
	trying.Wait()
	return checks
}

// checkVault bypasses the replica's cache of token keys, which would hide a broken Vault until the next restart.
func (ch *Checker) checkVault(ctx context.Context, tenant string) (string, error) {
	_, err := ch.Vault.TokenKey(ctx, tenant)
	if err == nil {
		_, err = ch.Vault.DescribeSecret(ctx, tenant, "yurt-doctor")
	}
	if err != nil && fault.CodeOf(err) != fault.NotFound {
		return "", fault.Wrap(err, fault.CodeOf(err), "%s; see that Vault is up and unsealed, and run `yurt install` and `yurt tenant create %s` again",
			fault.Public(err).Message, tenant)
	}
	return "the API can derive the tenant's tokens and look up its secrets", nil
}

const (
	probePath = "yurt/probe"
	// noJob has a space, which the id of a job cannot have. Nomad checks a right before it looks for the job.
	noJob = "yurt doctor"
	// maxNamed bounds the nodes that one finding names.
	maxNamed = 5
)

// checkRights tries each right that the API needs in a tenant's namespace, and changes nothing.
func (ch *Checker) checkRights(ctx context.Context, tenant string) (string, error) {
	q, w := nomadcall.Query(ctx, tenant), nomadcall.Write(ctx, tenant)
	probe := &nomad.Variable{Namespace: tenant, Path: probePath, Items: nomad.VariableItems{nomadvar.VersionItem: "1"}, ModifyIndex: 1}
	none := nomadcall.Query(ctx, tenant)
	none.Prefix = noJob
	var lacks []string
	for _, right := range []struct {
		name string
		try  func() error
	}{
		{"read on nodes", func() error { return third(ch.Nomad.Nodes().PrefixListOpts("00", nomadcall.Query(ctx, tenant))) }},
		{"list-jobs", func() error { return third(ch.Nomad.Jobs().List(none)) }},
		{"read-job", func() error { return third(ch.Nomad.Jobs().Info(noJob, q)) }},
		{"dispatch-job", func() error { return third(ch.Nomad.Jobs().Dispatch(noJob, nil, nil, "", w)) }},
		{"submit-job", func() error { return third(ch.Nomad.Jobs().Revert(noJob, 0, nil, w, "", "")) }},
		// The probe does not exist at index 1, so with the right these two are refused as conflicts, and change nothing.
		{"write on Variables", func() error { return third(ch.Nomad.Variables().CheckedUpdate(probe, w)) }},
		{"destroy on Variables", func() error { _, err := ch.Nomad.Variables().CheckedDelete(probePath, 1, w); return err }},
	} {
		err := right.try()
		_, conflict := errors.AsType[nomad.ErrCASConflict](err)
		switch {
		case nomadcall.Status(err) == http.StatusForbidden:
			lacks = append(lacks, right.name)
		case err != nil && nomadcall.Status(err) == 0 && !conflict:
			return "", fault.Wrap(err, fault.Unavailable, "the API cannot reach Nomad; check its NOMAD_ADDR, and that Nomad's servers have a leader")
		}
	}
	if lacks != nil {
		return "", fault.New(fault.Forbidden, "in namespace %s the API lacks %s; run `yurt tenant create %s` again, or give its token jobs/policies/api.hcl",
			tenant, strings.Join(lacks, ", "), tenant)
	}
	return "the API has its rights in namespace " + tenant, nil
}

func third[A, B any](_ A, _ B, err error) error { return err }

// checkLink asks every node that is up what it runs.
func (ch *Checker) checkLink(ctx context.Context, _ string) (string, error) {
	r, err := ch.Nodes.Inventory.Get(ctx)
	if err != nil {
		return "", err
	}
	var silent []string
	for id, h := range ch.Nodes.Hosts.Cached() {
		if h.Up && !r.Answered[id] {
			silent = append(silent, id)
		}
	}
	slices.Sort(silent)
	// The inventory keeps no error, so ask again. The first node's error is likely to explain the others too.
	for i, id := range silent {
		asking, cancel := context.WithTimeout(ctx, cluster.AnswerTimeout)
		_, err := ch.Nodes.List(asking, id)
		if cancel(); err != nil {
			return "", fault.Wrap(err, fault.Unavailable, "no answer from %s: %s", nameNodes(silent[i:]), linkAdvice(err))
		}
	}
	if len(r.Answered)+len(silent) == 0 {
		return "", fault.New(fault.Unavailable, "no node that is up publishes an endpoint; give the plugin an endpoint block, as `yurt install --plan` shows")
	}
	return "every node that is up answers over mutual TLS", nil
}

func nameNodes(ids []string) string {
	var names []string
	for _, id := range ids[:min(len(ids), maxNamed)] {
		names = append(names, fmt.Sprintf("node %.8s", id))
	}
	if len(ids) > maxNamed {
		names = append(names, "others")
	}
	return strings.Join(names, ", ")
}

// linkAdvice says why a node could not be asked, and what to do.
func linkAdvice(err error) string {
	const renew = "see that the job yurt-node runs there, or replace the files of its endpoint block"
	invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case invalid.Reason == x509.Expired:
		return "its certificate has expired, or a clock is wrong; " + renew
	case untrusted:
		return "its certificate is not a node's from the API's link CA; " + renew
	case network != nil && network.Op == "remote error":
		return "it refuses the API's certificate, or has none of its own; both need a current one from the same link CA"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens at its endpoint; see that its plugin runs, and that endpoint.advertise is right"
	case cluster.Unreachable(err):
		return "its endpoint cannot be reached, or its plugin hangs; let the API through to that port, and see the Nomad client's log"
	}
	return fault.Public(err).Message
}

// CheckStore uses the tenant's repository, and makes sure that the nodes with its slots and sandboxes write to the same store.
func (ch *Checker) CheckStore(ctx context.Context, tenant string) (string, error) {
	repo, err := ch.Store.TenantRepository(tenant)
	if err != nil {
		return "", err
	}
	if action, err := repo.Probe(ctx); fault.CodeOf(err) == fault.Forbidden { // it is another installation's
		return "", err
	} else if err != nil {
		return "", fault.Wrap(err, fault.Unavailable, "the API cannot %s the store; see that it is up and has room, and check `yurt api --store` and its credentials", action)
	}
	r, err := ch.Nodes.Inventory.Get(ctx)
	if err != nil {
		return "", err
	}
	users := map[string][]string{} // the nodes that use each data key
	for _, s := range r.Allocs {
		if s.Tenant == tenant && s.DataKey != "" {
			users[s.DataKey] = append(users[s.DataKey], s.NodeID)
		}
	}
	var apart []string
	for key, nodes := range sorted.Map(users) {
		if shared, err := repo.HasKey(ctx, key); err != nil {
			return "", err
		} else if !shared {
			apart = append(apart, nodes...)
		}
	}
	switch {
	case len(apart) > 0:
		return "", fault.New(fault.Unavailable, "the API does not see the store of %s; give `yurt api --store` and every plugin's snapshots block the same one, and check that it is mounted",
			nameNodes(slices.Compact(slices.Sorted(slices.Values(apart)))))
	case len(users) == 0:
		return "the API can write, list, read and delete; no node has a sandbox of this tenant by which to compare its store", nil
	}
	return "the API can write, list, read and delete, and shares it with the nodes of this tenant's sandboxes", nil
}
