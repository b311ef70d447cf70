package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
)

const maxErrorBytes = 64 << 10

// transport sends requests to one address with one API key.
type transport struct {
	addr, key string
	http      *http.Client
}

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	json         any
	body         io.Reader
}

// segment escapes a name so that it stays one part of a path, even if it is empty or all dots.
func segment(name string) string {
	if name == "" {
		return "%20"
	}
	return strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
}

func sandboxPath(id, rest string) string { return "/v1/sandboxes/" + segment(id) + rest }

// open returns a successful response, whose body the caller closes.
func (t *transport) open(ctx context.Context, r request) (*http.Response, error) {
	contentType := "application/octet-stream"
	if r.json != nil {
		encoded, err := json.Marshal(r.json)
		if err != nil {
			return nil, err
		}
		r.body, contentType = bytes.NewReader(encoded), "application/json"
	}
	if _, inMemory := r.body.(*bytes.Reader); r.body != nil && !inMemory {
		r.body = sourceReader{r.body}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, t.addr+r.path, r.body)
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	req.Header.Set("Authorization", "Bearer "+t.key)
	if r.body != nil {
		req.Header.Set("Content-Type", contentType)
	}
	maps.Copy(req.Header, r.header)
	response, err := t.http.Do(req)
	if err != nil {
		if failed, ok := errors.AsType[sourceError](err); ok {
			return nil, failed.error
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, t.addr, errors.Unwrap(err))
	}
	reportPhases(ctx, response.Header)
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, t.refusal(response)
	}
	return response, nil
}

// sourceReader keeps net/http from closing the caller's reader, and its failures from passing for the network's.
type sourceReader struct{ reader io.Reader }

type sourceError struct{ error }

func (s sourceReader) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	if err != nil && err != io.EOF {
		err = sourceError{err}
	}
	return n, err
}

func (t *transport) refusal(response *http.Response) error {
	var refusal model.Error
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&refusal) != nil || refusal.Code == "" {
		return fmt.Errorf("%s answered %q, and not as yurt's API would; check the address", t.addr, response.Status)
	}
	return &refusal
}

// do makes a call whose reply has no content.
func (t *transport) do(ctx context.Context, r request) error {
	response, err := t.open(ctx, r)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// fetch makes a call whose reply is JSON.
func fetch[Reply any](ctx context.Context, t *transport, r request) (reply Reply, err error) {
	response, err := t.open(ctx, r)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("reading the reply of %s: %w", t.addr, err)
	}
	return reply, nil
}

// queryOf makes a query from names and values, and leaves out the zero values.
func queryOf(pairs ...any) url.Values {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if !reflect.ValueOf(pairs[i+1]).IsZero() {
			query.Set(pairs[i].(string), fmt.Sprint(pairs[i+1]))
		}
	}
	return query
}

// allPages joins the pages of a list. page returns the items at a cursor, and the next cursor or "".
func allPages[Item any](cursor string, page func(cursor string) ([]Item, string, error)) ([]Item, error) {
	all := []Item{}
	for {
		items, next, err := page(cursor)
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
		if cursor = next; cursor == "" {
			return all, nil
		}
	}
}

// Phase is a part of the time that the API took over a call. One whose name begins with "node." lies within another.
type Phase struct {
	Name string
	Took time.Duration
}

type phasesKey struct{}

// WithPhases returns a context whose calls each tell report where the API spent their time.
func WithPhases(ctx context.Context, report func([]Phase)) context.Context {
	return context.WithValue(ctx, phasesKey{}, report)
}

// reportPhases reads a Server-Timing header, to which proxies may have added entries of any form.
func reportPhases(ctx context.Context, header http.Header) {
	report, wanted := ctx.Value(phasesKey{}).(func([]Phase))
	if !wanted {
		return
	}
	var phases []Phase
	for entry := range strings.SplitSeq(strings.Join(header.Values("Server-Timing"), ","), ",") {
		fields := strings.Split(entry, ";")
		for _, field := range fields[1:] {
			text, isDuration := strings.CutPrefix(strings.TrimSpace(field), "dur=")
			if ms, err := strconv.ParseFloat(text, 64); isDuration && err == nil && ms >= 0 && ms < 1e9 {
				phases = append(phases, Phase{strings.TrimSpace(fields[0]), time.Duration(ms * float64(time.Millisecond))})
			}
		}
	}
	report(phases)
}
