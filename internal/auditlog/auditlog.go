// Package auditlog records who asked the API for what, and what came of it, in sinks outside yurt.
// An entry has names and ids only: no key, token, query or body.
package auditlog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Version is the format of an entry.
const Version = 1

// Entry is one line of the log.
type Entry struct {
	Version int `json:"version"`
	// ID tells a repeat, which a sink may get after a failure, from another entry.
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Replica string    `json:"replica"`
	// Client is the peer's address. ForwardedFor is only what the request claims.
	Client       string `json:"client,omitempty"`
	ForwardedFor string `json:"forwarded_for,omitempty"`

	Tenant  string `json:"tenant,omitempty"`
	KeyID   string `json:"key_id,omitempty"`
	KeyName string `json:"key_name,omitempty"`
	Via     Via    `json:"via,omitempty"`

	Action string `json:"action"`
	Target string `json:"target,omitempty"`
	// Created are the ids of the sandboxes, snapshots and builds that the request made.
	Created []string `json:"created,omitempty"`
	// Secrets are the names of those that it gave to a sandbox, or asked to.
	Secrets []string `json:"secrets,omitempty"`

	// Outcome is "ok", the error's code, or "failed" if a guest refused.
	Outcome string `json:"outcome"`
	Status  int    `json:"status,omitempty"`
	Limit   string `json:"limit,omitempty"`
	// Dropped counts the entries that are missing before this one, whose action is "audit.gap".
	Dropped int `json:"dropped,omitempty"`
}

type Via string

// With a token or a signed URL, an entry's key is the one that created the sandbox or asked for the URL.
const (
	ViaKey   Via = "key"
	ViaToken Via = "token"
)

const OK = "ok"

// Config says where entries go.
type Config struct {
	// Sinks each get every entry. One is "stdout", an absolute path, "syslog",
	// syslog+tcp://HOST:PORT, syslog+udp://HOST:PORT, or an http:// or https:// URL.
	Sinks []string
	// Authorization is the header of that name for the HTTP sinks.
	Authorization string
	// Lossy drops entries while a sink's backlog is full. Otherwise requests are refused.
	Lossy bool
}

// Log is safe for concurrent use.
type Log struct {
	replica string
	queues  []*queue
	stop    context.CancelFunc
	senders sync.WaitGroup
}

// Open fails for a sink that is wrongly named, and for a file that cannot be written. It touches no network.
func Open(config Config, log *slog.Logger) (*Log, error) {
	var queues []*queue
	for _, location := range config.Sinks {
		s, name, err := openSink(location, config.Authorization)
		if err != nil {
			return nil, err
		}
		queues = append(queues, newQueue(s, config.Lossy, log.With("sink", name)))
	}
	return start(queues), nil
}

func start(queues []*queue) *Log {
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{queues: queues, stop: stop}
	l.replica, _ = os.Hostname() // an entry is of use without it
	for _, q := range queues {
		q.encode = l.encode
		l.senders.Go(func() { q.send(ctx) })
	}
	return l
}

// closeWithin is how long the sinks have for their backlogs when the replica stops.
const closeWithin = 5 * time.Second

// Close sends what is left. What a sink does not take goes to the API's own log.
func (l *Log) Close() {
	l.stop()
	wait.AtMost(closeWithin, l.senders.Wait) // a write to a pipe or to syslog cannot be interrupted
	for _, q := range l.queues {
		q.abandon()
	}
}

func (l *Log) blocked() bool { return slices.ContainsFunc(l.queues, (*queue).blocks) }

func (l *Log) add(e Entry) {
	// Anyone can cause any number of entries with no tenant or over a limit, and those must not crowd out the rest.
	expendable := e.Tenant == "" || e.Limit != ""
	line := l.encode(e)
	for _, q := range l.queues {
		q.add(line, expendable)
	}
}

// A caller chose some of an entry's text, so that is bounded.
const (
	maxTextBytes = 256
	maxSecrets   = 32
)

func (l *Log) encode(e Entry) []byte {
	e.Version, e.ID, e.Replica, e.Time = Version, strings.ToLower(rand.Text()), l.replica, time.Now().UTC()
	e.Action, e.Target, e.ForwardedFor = clip(e.Action), clip(e.Target), clip(e.ForwardedFor)
	e.Secrets = slices.Compact(slices.Sorted(slices.Values(e.Secrets)))
	e.Secrets = e.Secrets[:min(len(e.Secrets), maxSecrets)]
	for i, name := range e.Secrets {
		e.Secrets[i] = clip(name)
	}
	line, _ := json.Marshal(e) // text and numbers always encode
	return append(line, '\n')
}

// clip also hides an API key that a caller put where an id belongs.
func clip(text string) string {
	text = keyForm.ReplaceAllString(text, "e2b_...")
	return text[:min(len(text), maxTextBytes)]
}

var keyForm = regexp.MustCompile(`e2b_[0-9a-f]{40}`)
