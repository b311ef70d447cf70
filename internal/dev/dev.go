// Package dev runs all of yurt on one machine: Vault, a Nomad server, Nomad clients with
// the driver, and the API. Each is the real program, as a supervised child process on loopback.
package dev

import (
	"io"
	"regexp"
	"strings"
	"time"
)

const DefaultDataDir = "/var/lib/yurt-dev"

// MaxNodes and MaxAPIs keep a stack within the ports that it searches.
const MaxNodes, MaxAPIs = 16, 4

type Options struct {
	DataDir       string
	VMM           string // auto, firecracker or qemu
	NodeMemoryMiB int    // 0 offers all of the machine's
	Store         string // a directory or an s3:// URL for snapshots; "store" in DataDir if empty

	Nodes, APIs int // how many Nomad clients and replicas of the API; 0 means one
	// HeartbeatGrace is how long Nomad waits for a silent node. With 0 it allows for a busy machine.
	HeartbeatGrace time.Duration
	// HA runs three Nomad servers and three Vault servers, each three behind a load balancer. Its data directory serves one run.
	HA bool
	// NodeNetns puts the first nodes into network namespaces, each as ADDRESS=PATH. Whoever made
	// a namespace has routed that loopback address to it, and 127.0.0.1 from it to this one.
	NodeNetns []string

	// The pool keeps what it has, or the defaults of its job file, unless these are set.
	Template string
	Warm     *int

	AllowPrivate  []string
	Resolvers     []string
	UpstreamCA    string
	UpstreamProxy string

	Listen                             string // the API's address; a free loopback port if empty
	Domain, TLSListen, TLSCert, TLSKey string

	// Command, if there is one, runs once the stack is ready, and its end is the stack's.
	Command []string

	Stdin          io.Reader
	Stdout, Stderr io.Writer // Stdout is the command's alone
}

// Prerequisite is one thing that a stack needs of the machine.
type Prerequisite struct {
	Name    string
	Found   string
	Warning string // what is amiss, though a stack can run
	Err     error  // what is missing, and the fix
}

var shellWord = regexp.MustCompile(`^[A-Za-z0-9_./:@,+-]+$`)

// ShellQuote writes text as one word of a POSIX shell.
func ShellQuote(text string) string {
	if shellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
