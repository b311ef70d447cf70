package interpreter

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// health is the server's ready check. The answer comes once the kernels are warm.
var health = []string{"curl", "-fsS", "--retry", "60", "--retry-delay", "2", "--retry-connrefused", fmt.Sprintf("http://127.0.0.1:%d/health", Port)}

// Settings are those of Template.
func Settings() guest.Settings { return guest.Settings{Start: []string{Program}, Ready: health} }

func startsServer(start []string) bool { return strings.Contains(strings.Join(start, " "), Program) }

// Keep returns a build's settings such that the server runs beside the build's own start command, if its base ran the server.
// A build that removes the start command removes the server too.
func Keep(base, built guest.Settings) guest.Settings {
	if !startsServer(base.Start) || len(built.Start) == 0 {
		return built
	}
	if !startsServer(built.Start) {
		// A shell has its background jobs ignore SIGINT, by which a cell is interrupted.
		built.Start = around(`env --default-signal=INT,QUIT `+Program+` & exec "$@"`, built.Start)
	}
	if !slices.Equal(built.Ready, base.Ready) {
		built.Ready = around(strings.Join(health, " ")+` >/dev/null && exec "$@"`, built.Ready)
	}
	return built
}

// around has a line of shell run a command, which is its "$@".
func around(line string, argv []string) []string {
	return append([]string{"/bin/sh", "-c", line, "sh"}, argv...)
}
