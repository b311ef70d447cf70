package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// Create starts a sandbox. If it fails, or ctx ends first, it leaves nothing behind.
func (s *Service) Create(ctx context.Context, c Caller, r CreateRequest) (Created, error) {
	r.Timeout = cmp.Or(r.Timeout, DefaultTimeout)
	noteTarget(ctx, cmp.Or(r.Snapshot, r.Template, r.Pool))
	if err := cmp.Or(r.check(), c.checkSecrets(ctx, r.Egress.Request)); err != nil {
		return Created{}, err
	}
	if c.Held() && r.IdempotencyKey != "" { // it must neither learn of nor block another key's create
		r.IdempotencyKey = c.KeyID + "/" + r.IdempotencyKey
	}
	if (node.Lifecycle{}).With(r.Lifecycle) != (node.Lifecycle{}) {
		if _, err := s.catalog.Shelf(c.Tenant); err != nil {
			return Created{}, err
		}
	}
	// A sandbox whose tokens cannot be derived would be of no use to its creator.
	if _, err := s.tokenKey(ctx, c.Tenant); err != nil {
		return Created{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, catalog.MaxCreateTime)
	defer cancel()
	created, err := s.createOnce(ctx, c, r)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fault.Wrap(err, fault.Unavailable, "the sandbox was not ready in time")
	}
	return created, err
}

func (s *Service) createOnce(ctx context.Context, c Caller, r CreateRequest) (Created, error) {
	if r.IdempotencyKey == "" {
		_, created, err := s.create(ctx, c, r, "")
		return created, err
	}
	body, err := json.Marshal(r)
	if err != nil {
		return Created{}, err
	}
	var created Created
	record, replayed, err := s.catalog.Once(ctx, c.Tenant, r.IdempotencyKey, body, func(name string) (record catalog.Record, err error) {
		record, created, err = s.create(ctx, c, r, name)
		return record, err
	})
	if err != nil {
		return Created{}, err
	}
	if !replayed {
		return created, nil
	}
	sandbox, err := s.Get(ctx, c, record.ID)
	return Created{Sandbox: sandbox, Replayed: true}, err
}

// create makes one sandbox. request is the name under which its idempotency key is held, if it has one.
func (s *Service) create(ctx context.Context, c Caller, r CreateRequest, request string) (_ catalog.Record, _ Created, err error) {
	began := time.Now()
	ctx, release := s.permit(ctx, c)
	defer release()
	order, err := s.order(ctx, c, r)
	if err == nil {
		order.Egress, err = s.storeHeaders(ctx, c, r.Egress)
	}
	if err != nil {
		return catalog.Record{}, Created{}, err
	}
	defer func() {
		if err != nil {
			s.deleteHeaders(ctx, c.Tenant, setsOf(order.Egress.Headers))
		}
	}()

	claimed, err := s.catalog.Claim(ctx, order)
	if err != nil {
		return catalog.Record{}, Created{}, err
	}
	record := catalog.NewRecord(claimed.Sandbox, claimed.NodeID)
	record.KeyID, record.Metadata, record.Ingress, record.Request = c.KeyID, r.Metadata, r.Ingress, request
	record.Timeout, record.Egress = r.Timeout, egressRecord(claimed.Egress, r.Egress.Note, c.KeyID)
	record.ColdReason = claimed.ColdReason
	if order.From != nil {
		record.Origin = order.From.Snapshot
	}
	// A caller that has left will never learn the id.
	if err := cmp.Or(s.catalog.Insert(ctx, record), ctx.Err()); err != nil {
		s.catalog.Discard(ctx, record.NodeID, record.ID)
		return catalog.Record{}, Created{}, err
	}
	noteCreated(ctx, record.ID)
	noteSecrets(ctx, claimed.Egress.Credentials)
	s.log.Info("created a sandbox", "sandbox", record.ID, "tenant", c.Tenant, "key", c.KeyID,
		"job", record.JobID, "cold", claimed.ColdReason, "took", time.Since(began))
	return record, Created{Sandbox: describe(record, &claimed.Sandbox), ColdReason: claimed.ColdReason}, nil
}

// order turns a request into an order that lacks only its policy.
func (s *Service) order(ctx context.Context, c Caller, r CreateRequest) (catalog.Order, error) {
	asked := catalog.Shape{Template: r.Template, VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB}
	order := catalog.Order{Tenant: c.Tenant, Shape: asked}
	if r.FromDisk && r.Snapshot == "" {
		return order, invalid("only a snapshot can be booted from its disk; name one")
	}
	if r.Snapshot != "" {
		info, err := s.snapshotInfo(ctx, c, r.Snapshot)
		if err != nil {
			return order, err
		}
		order = orderFrom(c, info)
		order.From.Afresh = true
		if r.FromDisk {
			order.From.Disk, order.Platform = true, catalog.DiskPlatform
		}
		if has := order.Shape; asked.Or(has) != has {
			return order, invalid("snapshot %s has template %q, %d CPUs, %d MiB of memory and %d MiB of disk, and so has a sandbox that starts from it; ask for no others",
				info.ID, has.Template, has.VCPUs, has.MemoryMiB, has.DiskMiB)
		}
	}
	order.Pool, order.Timeout, order.Env, order.Lifecycle = r.Pool, r.Timeout, r.Env, r.Lifecycle
	return order, nil
}

// orderFrom asks for a slot that fits a snapshot.
func orderFrom(c Caller, info snapshot.Info) catalog.Order {
	m := info.Machine
	return catalog.Order{
		Tenant: c.Tenant, Home: m.Pool, Platform: catalog.PlatformOf(info), HostKernel: m.HostKernel, From: &node.Origin{Snapshot: info.ID},
		Shape: catalog.Shape{Template: m.Template, VCPUs: m.VCPUs, MemoryMiB: m.MemoryMB, DiskMiB: m.DiskMB},
	}
}
