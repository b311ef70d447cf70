// Command yurt is the client of a yurt installation, its API server, and a whole installation on one machine.
package main

import (
	"os"

	"github.com/yurt-sandbox/yurt/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
