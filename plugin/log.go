package plugin

import (
	"io"
	"log/slog"
	"strings"
)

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
