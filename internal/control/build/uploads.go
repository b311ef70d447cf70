package build

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const ticketLifetime = time.Hour

// HasUpload reports whether an upload need not be sent. If so, it stays for snapshot.KeepUnused from now.
func (s *Service) HasUpload(ctx context.Context, c auth.Caller, name recipe.Upload) (bool, error) {
	if err := name.Validate(); err != nil {
		return false, err
	}
	safe, err := s.Safes.Own(ctx, c)
	if err != nil {
		return false, err
	}
	_, found, err := safe.FindUpload(ctx, string(name))
	return found, err
}

// PutUpload stores a file for the tenant's builds, whole or not at all.
func (s *Service) PutUpload(ctx context.Context, c auth.Caller, name recipe.Upload, content io.Reader) error {
	if err := name.Validate(); err != nil {
		return err
	}
	safe, err := s.Safes.Own(ctx, c)
	if err != nil {
		return err
	}
	_, err = s.storeUpload(ctx, c.Tenant, safe, name, content)
	return err
}

// storeUpload puts content in the tenant's safe, within its quota.
func (s *Service) storeUpload(ctx context.Context, tenant string, safe *snapshot.Safe, name recipe.Upload, content io.Reader) (snapshot.Upload, error) {
	bounded, err := s.Quotas.WithinStoreRoom(ctx, tenant, content)
	if err != nil {
		return snapshot.Upload{}, err
	}
	upload, err := safe.PutUpload(ctx, string(name), name.Digest(), bounded)
	if cause := errors.Unwrap(err); fault.CodeOf(cause) == fault.LimitExceeded {
		return upload, cause
	}
	return upload, err
}

type ticket struct {
	Tenant  string        `json:"tenant"`
	KeyID   string        `json:"key_id,omitempty"`
	Upload  recipe.Upload `json:"upload"`
	Expires int64         `json:"expires"`
	// Nonce tells apart two tickets of one second, since each is spent on its own.
	Nonce string `json:"nonce"`
}

// UploadTicket returns text that is safe in a URL, and with which one upload can be sent, once, within an hour and without an API key.
func (s *Service) UploadTicket(ctx context.Context, c auth.Caller, name recipe.Upload) (string, error) {
	if err := name.Validate(); err != nil {
		return "", err
	}
	key, err := s.TokenKeys.Of(ctx, c.Tenant)
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(ticket{Tenant: c.Tenant, KeyID: c.KeyID, Upload: name, Expires: time.Now().Add(ticketLifetime).Unix(), Nonce: rand.Text()})
	return auth.DeriveToken(key, "upload", base64.RawURLEncoding.EncodeToString(text)), err
}

// PutUploadByTicket is PutUpload for a request that has a ticket in place of an API key.
func (s *Service) PutUploadByTicket(ctx context.Context, signed string, content io.Reader) error {
	errTicket := fault.New(fault.Unauthenticated, "the upload's URL is wrong or has expired; ask for a new one")
	encoded := signed[:max(0, strings.LastIndex(signed, auth.TokenSeparator))]
	var t ticket
	if text, err := base64.RawURLEncoding.DecodeString(encoded); err != nil || json.Unmarshal(text, &t) != nil || time.Now().Unix() > t.Expires {
		return errTicket
	}
	if !s.TokenKeys.Known(t.Tenant) { // each made-up tenant would cost a call to Vault
		if known, err := s.Keys.HasKeys(ctx, t.Tenant); !known {
			return cmp.Or(err, errTicket)
		}
	}
	key, err := s.TokenKeys.Of(ctx, t.Tenant)
	if err != nil {
		return fault.Wrap(err, fault.Unavailable, "the upload's URL cannot be checked; try again, or ask for a new one")
	}
	if !hmac.Equal([]byte(signed), []byte(auth.DeriveToken(key, "upload", encoded))) {
		return errTicket
	}
	auditlog.Note(ctx, func(e *auditlog.Entry) {
		e.Tenant, e.KeyID, e.Via, e.Target = t.Tenant, t.KeyID, auditlog.ViaToken, string(t.Upload)
	})
	if _, valid, err := s.Keys.ValidKey(ctx, t.Tenant, t.KeyID); !valid {
		return cmp.Or(err, errTicket)
	}
	return s.Ticket(t.Tenant, signed, time.Unix(t.Expires, 0)).Use(ctx, content, func(content io.Reader) error {
		return s.PutUpload(ctx, auth.System(t.Tenant), t.Upload, content)
	})
}

const (
	// ticketsPrefix holds a Variable for each upload's URL that has been used.
	ticketsPrefix = "yurt/spent-tickets/"
	// FinishUploadWithin is how long after its ticket has expired an upload may end.
	FinishUploadWithin = 6 * time.Hour
	// RememberTickets is how long a spent ticket's Variable stays: until no upload can still be using the ticket.
	RememberTickets = 2 * FinishUploadWithin
)

var errSpent = fault.New(fault.Unauthenticated, "the upload's URL has been used, or has expired; ask for a new one")

// Ticket is the right to send one upload.
type Ticket struct {
	nomad   *nomad.Client
	at      nomadvar.Path
	expires time.Time
}

// Ticket returns the Ticket for a signed text. The caller must have checked the signature.
func (s *Service) Ticket(tenant, text string, expires time.Time) Ticket {
	return Ticket{s.Nomad, nomadvar.Path{Namespace: tenant, Name: ticketsPrefix + hexid.Digest(text)[:32]}, expires}
}

// Use passes content to put, which must store nothing until it has read to the end. The ticket is spent when put reaches that
// end, so an upload that breaks off can be tried again, and of two at once only one succeeds. If put fails after that, the
// ticket is given back.
func (t Ticket) Use(ctx context.Context, content io.Reader, put func(io.Reader) error) error {
	if index, err := nomadvar.Load(ctx, t.nomad, t.at, new(chores.Chore)); err != nil || index != 0 {
		return cmp.Or(err, errSpent)
	}
	var index uint64
	var refusal error
	err := put(&endingReader{Reader: content, end: func() error {
		if refusal = errSpent; time.Since(t.expires) <= FinishUploadWithin {
			// The write must not be cut short by a client that hangs up, or it could land with nobody to undo it.
			ctx, cancel := nomadcall.Detach(ctx)
			defer cancel()
			if index, refusal = nomadvar.Save(ctx, t.nomad, t.at, 0, chores.Chore{Nonce: hexid.Random(8)}); errors.Is(refusal, nomadvar.ErrChanged) {
				refusal = errSpent
			}
		}
		return refusal
	}})
	if err != nil && index != 0 {
		ctx, cancel := nomadcall.Detach(ctx)
		defer cancel()
		err = errors.Join(err, nomadvar.Erase(ctx, t.nomad, t.at, index))
	}
	return cmp.Or(refusal, err)
}

// endingReader calls end once before it reports the end of its content, and reports end's error in its place.
type endingReader struct {
	io.Reader
	end   func() error
	ended error
}

func (r *endingReader) Read(to []byte) (int, error) {
	if r.ended != nil {
		return 0, r.ended
	}
	n, err := r.Reader.Read(to)
	if errors.Is(err, io.EOF) {
		r.ended = cmp.Or(r.end(), io.EOF)
		err = r.ended
	}
	return n, err
}

// SweepTickets forgets the spent tickets that no upload can use any more.
func SweepTickets(ctx context.Context, client *nomad.Client, now time.Time) error {
	spent, _, err := client.Variables().PrefixList(ticketsPrefix, nomadcall.Query(ctx, nomad.AllNamespacesNamespace))
	err = nomadcall.Failure(err, "list "+ticketsPrefix)
	for _, v := range spent {
		if err == nil && now.Sub(time.Unix(0, v.ModifyTime)) > RememberTickets {
			err = nomadvar.Erase(ctx, client, nomadvar.Path{Namespace: v.Namespace, Name: v.Path}, v.ModifyIndex)
		}
	}
	return err
}
