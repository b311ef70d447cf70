package build

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
)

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
