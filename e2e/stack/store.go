package stack

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

const storeBucket = "snapshots"

// storeVars keep clients from looking for the user's own keys. The store checks no signature.
var storeVars = map[string]string{"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}

// Store is an S3 server in the tests' process, which keeps its objects in memory.
type Store struct {
	URL string // as --store takes it

	objects *s3mem.Backend
	clock   backdatingClock
	server  http.Server
	served  atomic.Int64

	mu      sync.Mutex
	stopped bool
	refused []string      // each request that came while it was stopped, as "METHOD KEY"
	held    chan struct{} // uploads wait until it is closed; nil if they need not
}

// NewStore runs a store of its own until the test ends.
func NewStore(t testing.TB) *Store {
	s, err := newStore()
	must(t, err)
	t.Cleanup(s.close)
	return s
}

func newStore() (*Store, error) {
	s := &Store{}
	s.objects = s3mem.New(s3mem.WithTimeSource(&s.clock))
	if err := s.objects.CreateBucket(storeBucket); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.URL = fmt.Sprintf("s3://%s?endpoint=http://%s", storeBucket, listener.Addr())
	s3 := gofakes3.New(s.objects, gofakes3.WithoutVersioning()).Server()
	s.server.ErrorLog = log.New(io.Discard, "", 0) // it complains of every caller that leaves early
	s.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		stopped, held := s.stopped, s.held
		if stopped {
			s.refused = append(s.refused, r.Method+" "+strings.TrimPrefix(r.URL.Path, "/"+storeBucket+"/"))
		}
		s.mu.Unlock()
		if stopped {
			panic(http.ErrAbortHandler)
		}
		if held != nil && r.Method == http.MethodPut {
			<-held
		}
		s3.ServeHTTP(countingWriter{w, &s.served}, r)
	})
	go func() { _ = s.server.Serve(listener) }()
	return s, nil
}

func (s *Store) close() { _ = s.server.Close() }

// Served is the bytes of all replies' bodies so far. It includes those that are still on their way.
func (s *Store) Served() int64 { return s.served.Load() }

type countingWriter struct {
	http.ResponseWriter
	count *atomic.Int64
}

func (w countingWriter) Write(data []byte) (int, error) {
	w.count.Add(int64(len(data)))
	return w.ResponseWriter.Write(data)
}

// Stop has the store hang up on every request, until Start is called or the test ends.
func (s *Store) Stop(t testing.TB) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	t.Cleanup(s.Start)
}

// Start undoes Stop.
func (s *Store) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = false
}

// Refused reports whether the store has hung up on a request that begins so, such as "DELETE default/holds/".
func (s *Store) Refused(prefix string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.refused, func(request string) bool { return strings.HasPrefix(request, prefix) })
}

// HoldUploads makes every upload wait, until release is called or the test ends.
func (s *Store) HoldUploads(t testing.TB) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := make(chan struct{})
	s.held, release = held, sync.OnceFunc(func() { close(held) })
	t.Cleanup(release)
	return release
}

// Keys lists the objects whose keys begin with prefix, such as "default/snapshots/".
func (s *Store) Keys(t testing.TB, prefix string) (keys []string) {
	t.Helper()
	list, err := s.objects.ListBucket(storeBucket, &gofakes3.Prefix{HasPrefix: true, Prefix: prefix}, gofakes3.ListBucketPage{})
	must(t, err)
	for _, object := range list.Contents {
		keys = append(keys, object.Key)
	}
	return keys
}

// Backdate makes an object look as if it had been written that long ago, unless it is gone. Nothing else may be writing.
func (s *Store) Backdate(key string, age time.Duration) {
	s.clock.age.Store(int64(age))
	defer s.clock.age.Store(0)
	_, _ = s.objects.CopyObject(storeBucket, key, storeBucket, key, map[string]string{})
}

type backdatingClock struct{ age atomic.Int64 }

func (c *backdatingClock) Now() time.Time { return time.Now().UTC().Add(-time.Duration(c.age.Load())) }

func (c *backdatingClock) Since(t time.Time) time.Duration { return time.Since(t) }
