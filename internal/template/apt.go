package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	debianKeyring  = "/usr/share/keyrings/debian-archive-keyring.gpg"
	publicMirror   = "http://deb.debian.org/debian"
	publicSecurity = "http://deb.debian.org/debian-security"
)

// transportOption matches the apt settings that say how to reach a mirror. Those that
// would let an unsigned archive through are left out on purpose.
var transportOption = regexp.MustCompile(`(?i)^Acquire::(https?::\S+|Check-Date|Check-Valid-Until|ForceIPv[46]|Retries) "`)

// writeAptSettings puts the host's proxy, CA, logins and, if it runs Debian, mirrors in dir, as apt.conf and sources.list.
func writeAptSettings(ctx context.Context, dir string) error {
	dump, err := exec.CommandContext(ctx, "apt-config", "dump").Output()
	if err != nil {
		return fmt.Errorf("apt-config dump: %w", err)
	}
	targets, err := exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)").Output()
	if err != nil {
		return fmt.Errorf("apt-get indextargets: %w", err)
	}
	options, sources := parseAptSettings(string(dump), string(targets))
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "apt.conf"), []byte(options), 0o600),
		os.WriteFile(filepath.Join(dir, "sources.list"), []byte(sources), 0o600),
	)
}

// parseAptSettings returns how a build reaches Debian's archive. The options may have a proxy's password.
func parseAptSettings(dump, targets string) (options, sources string) {
	var conf strings.Builder
	conf.WriteString(`Acquire::Retries "3";
Dir::Etc::netrc "/etc/apt/auth.conf";
Dir::Etc::netrcparts "/etc/apt/auth.conf.d";
`)
	for line := range strings.Lines(dump) {
		if transportOption.MatchString(line) {
			conf.WriteString(line)
		}
	}
	mirrors := map[string]string{}
	for line := range strings.Lines(targets) {
		label, uri, _ := strings.Cut(strings.TrimSpace(line), " ")
		if mirrors[label] == "" && !strings.Contains(uri, " ") && !strings.HasPrefix(uri, "cdrom:") {
			mirrors[label] = uri
		}
	}
	return conf.String(), aptSources(cmp.Or(mirrors["Debian"], publicMirror), cmp.Or(mirrors["Debian-Security"], publicSecurity))
}

func aptSources(mirror, security string) string {
	return fmt.Sprintf("deb [signed-by=%[1]s] %[2]s %[4]s main\ndeb [signed-by=%[1]s] %[3]s %[4]s-security main\n",
		debianKeyring, mirror, security, suite)
}
