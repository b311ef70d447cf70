// Package version says which release of yurt this is.
package version

import (
	"runtime/debug"
	"strings"
)

// stamp is set by scripts/release.
var stamp string

// String is the release, or else the module's version, in a form that Nomad can parse.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "v0.0.0-dev"
}
