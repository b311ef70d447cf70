package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Create starts a sandbox. If it fails, or ctx ends first, it leaves nothing behind.
func (s *Service) Create(ctx context.Context, c Caller, r CreateRequest) (Created, error) {
	r.Timeout = cmp.Or(r.Timeout, DefaultTimeout)
	if err := r.check(); err != nil {
		return Created{}, err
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
	egress, err := s.storeHeaders(ctx, c, r.Egress)
	if err != nil {
		return catalog.Record{}, Created{}, err
	}
	defer func() {
		if err != nil {
			s.deleteHeaders(ctx, c.Tenant, egress.Headers)
		}
	}()

	claimed, err := s.catalog.Claim(ctx, catalog.Order{
		Tenant:  c.Tenant,
		Pool:    r.Pool,
		Shape:   catalog.Shape{Template: r.Template, VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB},
		Timeout: r.Timeout,
		Env:     r.Env,
		Egress:  egress,
	})
	if err != nil {
		return catalog.Record{}, Created{}, err
	}
	record := catalog.NewRecord(claimed.Sandbox, claimed.NodeID)
	record.KeyID, record.Metadata, record.Ingress, record.Request = c.KeyID, r.Metadata, r.Ingress, request
	record.Egress = egressRecord(claimed.Egress, r.Egress.Note)
	// A caller that has left will never learn the id.
	if err := cmp.Or(s.catalog.Insert(ctx, record), ctx.Err()); err != nil {
		s.catalog.Discard(ctx, record.NodeID, record.ID)
		return catalog.Record{}, Created{}, err
	}
	s.log.Info("created a sandbox", "sandbox", record.ID, "tenant", c.Tenant, "key", c.KeyID,
		"job", record.JobID, "cold", claimed.ColdReason, "took", time.Since(began))
	return record, Created{Sandbox: describe(record, &claimed.Sandbox), ColdReason: claimed.ColdReason}, nil
}
