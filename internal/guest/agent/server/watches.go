package server

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

const (
	// maxWatches is half of the inotify instances that Linux allows root.
	maxWatches = 64
	// Nothing tells that the owner of a polled watch has gone, so one that has not been polled for
	// this long gives way when there is no room.
	abandonedAfter = 10 * time.Minute
)

type watches struct {
	mu   sync.Mutex
	byID map[string]*listedWatch
}

type listedWatch struct {
	*watch
	polled time.Time // zero for one that is streamed
}

func (ws *watches) add(w *watch, polled time.Time) (id string, err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for id, listed := range ws.byID {
		if len(ws.byID) >= maxWatches && !listed.polled.IsZero() && time.Since(listed.polled) > abandonedAfter {
			listed.stop()
			delete(ws.byID, id)
		}
	}
	if len(ws.byID) >= maxWatches {
		w.stop()
		return "", refuse(connect.CodeOutOfRange, "the sandbox has %d watches, which is the limit; stop one", maxWatches)
	}
	id = rand.Text()
	ws.byID[id] = &listedWatch{w, polled}
	return id, nil
}

func (ws *watches) poll(id string) (*watch, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	listed, ok := ws.byID[id]
	if !ok {
		return nil, refuse(connect.CodeNotFound, "watcher %q not found", id)
	}
	listed.polled = time.Now()
	return listed.watch, nil
}

func (ws *watches) remove(id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if listed, ok := ws.byID[id]; ok {
		listed.stop()
		delete(ws.byID, id)
	}
}

func (s *files) watch(ctx context.Context, request *filesystempb.WatchRequest, polled time.Time) (id string, w *watch, err error) {
	w, err = call(ctx, s, func(user proc.User) (*watch, error) { return startWatch(user.Path(request.GetPath()), request) })
	if err != nil {
		return "", nil, err
	}
	id, err = s.watches.add(w, polled)
	return id, w, err
}

func (s *files) WatchDir(ctx context.Context, request *filesystempb.WatchRequest, stream *connect.ServerStream[filesystempb.WatchDirResponse]) error {
	id, w, err := s.watch(ctx, request, time.Time{})
	if err != nil {
		return err
	}
	defer s.watches.remove(id)
	if err := stream.Send(&filesystempb.WatchDirResponse{Kind: &filesystempb.WatchDirResponse_Start{Start: &filesystempb.Empty{}}}); err != nil {
		return err
	}
	err = relay(ctx, w.events, nil, func(event *filesystempb.Event) error {
		if event == nil {
			return stream.Send(&filesystempb.WatchDirResponse{Kind: &filesystempb.WatchDirResponse_Keepalive{Keepalive: &filesystempb.Empty{}}})
		}
		return stream.Send(&filesystempb.WatchDirResponse{Kind: &filesystempb.WatchDirResponse_Filesystem{Filesystem: event}})
	})
	if err != nil {
		return err
	}
	return w.failure()
}

func (s *files) CreateWatcher(ctx context.Context, request *filesystempb.WatchRequest) (*filesystempb.Watcher, error) {
	id, _, err := s.watch(ctx, request, time.Now())
	return &filesystempb.Watcher{WatcherId: id}, err
}

func (s *files) GetWatcherEvents(_ context.Context, request *filesystempb.Watcher) (*filesystempb.EventsResponse, error) {
	w, err := s.watches.poll(request.GetWatcherId())
	if err != nil {
		return nil, err
	}
	w.barrier.wait()
	reply := &filesystempb.EventsResponse{}
	for len(reply.Events) < maxPendingEvents {
		select {
		case event, open := <-w.events:
			if open {
				reply.Events = append(reply.Events, event)
				continue
			}
			if len(reply.Events) == 0 {
				return nil, w.failure()
			}
		default:
		}
		break
	}
	return reply, nil
}

func (s *files) RemoveWatcher(_ context.Context, request *filesystempb.Watcher) (*filesystempb.Empty, error) {
	if _, err := s.watches.poll(request.GetWatcherId()); err != nil {
		return nil, err
	}
	s.watches.remove(request.GetWatcherId())
	return &filesystempb.Empty{}, nil
}
