package plugin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/yurt-sandbox/yurt/plugin/internal/wire"
)

// Values of Nomad's enums.
const (
	kindDriver     = 2
	isolationImage = 2 // with any other, Nomad copies its own environment into the task's
	networkHost    = 0
	mountsNone     = 1
)

// A driver that is not healthy is asked more often, so that a repair shows soon.
const (
	healthyInterval   = 30 * time.Second
	unhealthyInterval = 3 * time.Second
)

// Serve runs the driver as a plugin of the Nomad agent that started this process.
func Serve(about About, driver Driver) {
	// A plugin that outlives a killed agent would otherwise die at its next log line.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	s := &server{about: about, driver: driver}
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: goplugin.HandshakeConfig{
			ProtocolVersion:  2,
			MagicCookieKey:   "NOMAD_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255",
		},
		Plugins: goplugin.PluginSet{
			"base":   service{register: func(g *grpc.Server) { wire.RegisterBasePluginServer(g, s) }},
			"driver": service{register: func(g *grpc.Server) { wire.RegisterDriverServer(g, s) }},
		},
		GRPCServer: goplugin.DefaultGRPCServer,
		Logger:     hclog.New(&hclog.LoggerOptions{JSONFormat: true, Level: hclog.Info}),
	})
}

// service is the serving half of a go-plugin plugin.
type service struct {
	goplugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (s service) GRPCServer(_ *goplugin.GRPCBroker, g *grpc.Server) error {
	s.register(g)
	return nil
}

func (service) GRPCClient(context.Context, *goplugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.New("only Nomad is a client of this plugin")
}

// server translates between the wire's messages and a Driver.
type server struct {
	wire.UnimplementedBasePluginServer
	wire.UnimplementedDriverServer
	about   About
	driver  Driver
	coreMHz atomic.Int64
}

func (s *server) PluginInfo(context.Context, *emptypb.Empty) (*wire.Info, error) {
	return &wire.Info{Kind: kindDriver, ApiVersions: []string{"v0.1.0"}, Name: s.about.Name, Version: s.about.Version}, nil
}

func (s *server) ConfigSchema(context.Context, *emptypb.Empty) (*wire.Schema, error) {
	return &wire.Schema{Root: schemaOf(reflect.TypeOf(s.about.PluginConfig))}, nil
}

func (s *server) TaskConfigSchema(context.Context, *emptypb.Empty) (*wire.Schema, error) {
	return &wire.Schema{Root: schemaOf(reflect.TypeOf(s.about.TaskConfig))}, nil
}

func (s *server) SetConfig(_ context.Context, settings *wire.Settings) (*emptypb.Empty, error) {
	var node Node
	for _, core := range settings.GetAgent().GetClient().GetTopology().GetCores() {
		mhz := cmp.Or(core.GetBaseMhz(), core.GetMaxMhz(), core.GetGuessedMhz()) // as Nomad's scheduler picks
		node.CoreMHz = max(node.CoreMHz, int(mhz))
	}
	s.coreMHz.Store(int64(node.CoreMHz))
	return &emptypb.Empty{}, s.driver.Configure(settings.GetMsgpack(), node)
}

func (s *server) Capabilities(context.Context, *emptypb.Empty) (*wire.Abilities, error) {
	return &wire.Abilities{Set: &wire.Abilities_Set{
		Signals: true, Exec: true, FilesystemIsolation: isolationImage, NetworkModes: []int32{networkHost}, Mounts: mountsNone,
	}}, nil
}

func (s *server) Fingerprint(_ *emptypb.Empty, stream grpc.ServerStreamingServer[wire.Health]) error {
	for {
		found := s.driver.Fingerprint(stream.Context())
		health := &wire.Health{State: int32(found.Health), Description: text(found.Description), Attributes: map[string]*wire.Health_Value{}}
		for name, value := range found.Attributes {
			health.Attributes[name] = &wire.Health_Value{Kind: &wire.Health_Value_Text{Text: value}}
		}
		if err := stream.Send(health); err != nil {
			return err
		}
		interval := unhealthyInterval
		if found.Health == Healthy && !found.Unsettled {
			interval = healthyInterval
		}
		select {
		case <-time.After(interval):
		case <-found.Outdated:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (s *server) TaskEvents(_ *emptypb.Empty, stream grpc.ServerStreamingServer[wire.Event]) error {
	for {
		select {
		case event := <-s.driver.Events():
			err := stream.Send(&wire.Event{
				TaskId: event.Task.ID, AllocId: event.Task.AllocID, TaskName: event.Task.Name,
				Time: timestamppb.Now(), Message: text(event.Message), Annotations: event.Annotations,
			})
			if err != nil {
				return err
			}
		case <-stream.Context().Done():
			return nil
		}
	}
}

// Logger writes lines in the form that Nomad merges into its own log. Give it the
// standard error that the process began with: go-plugin replaces os.Stderr when it serves.
func Logger(stderr io.Writer) *slog.Logger {
	return slog.New(slog.NewJSONHandler(stderr, &slog.HandlerOptions{
		ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
			switch {
			case len(groups) > 0:
				return a
			case a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime:
				return slog.String("@timestamp", a.Value.Time().Format("2006-01-02T15:04:05.000000Z07:00"))
			case a.Key == slog.LevelKey:
				return slog.String("@level", strings.ToLower(a.Value.String()))
			case a.Key == slog.MessageKey:
				return slog.String("@message", a.Value.String())
			}
			return a
		},
	}))
}
