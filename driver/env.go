package driver

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/plugin"
)

var (
	// tokenVariable matches the variables in which Nomad hands a task its tokens.
	tokenVariable = regexp.MustCompile(`^(VAULT_TOKEN|NOMAD_TOKEN|CONSUL_TOKEN|CONSUL_HTTP_TOKEN)(_.*)?$`)
	// hostOnlyVariables name directories and sockets that the guest does not have.
	hostOnlyVariables = []string{"NOMAD_SECRETS_DIR", "NOMAD_ALLOC_DIR", "NOMAD_UNIX_ADDR"}
	// tokenFiles are where Nomad writes the same tokens, in the task's directory.
	tokenFiles = []string{"secrets/nomad_token", "secrets/nomad_*.jwt", "secrets/vault_token", "private/vault_token", "secrets/consul_token"}
)

// guestEnv is the task's environment without its tokens, under their own names or any other.
func guestEnv(task plugin.Task) map[string]string {
	tokens := tokensOf(task)
	env := map[string]string{}
	for name, value := range task.Env {
		holdsToken := slices.ContainsFunc(tokens, func(token string) bool { return strings.Contains(value, token) })
		if !holdsToken && !tokenVariable.MatchString(name) && !slices.Contains(hostOnlyVariables, name) {
			env[name] = value
		}
	}
	return env
}

func tokensOf(task plugin.Task) []string {
	var tokens []string
	for name, value := range task.Env {
		if tokenVariable.MatchString(name) {
			tokens = append(tokens, value)
		}
	}
	dir := os.DirFS(task.Dir())
	for _, pattern := range tokenFiles {
		names, _ := fs.Glob(dir, pattern)
		for _, name := range names {
			if content, err := fs.ReadFile(dir, name); err == nil {
				tokens = append(tokens, strings.TrimSpace(string(content)))
			}
		}
	}
	// Something shorter is a job's own setting, such as NOMAD_TOKEN_TTL=1, and would match by chance.
	const shortestToken = 20
	return slices.DeleteFunc(tokens, func(token string) bool { return len(token) < shortestToken })
}
