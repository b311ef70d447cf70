package stack

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Gateways returns the node's gateway processes, by tenant.
func (n *Node) Gateways() map[string]int {
	gateways := map[string]int{}
	dirs, _ := os.ReadDir(filepath.Join(n.Dir, "gateways"))
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		cgroups, _ := os.ReadFile(process + "/cgroup")
		for _, dir := range dirs {
			if !strings.Contains(string(cgroups), dir.Name()+"\n") {
				continue
			}
			command, _ := os.ReadFile(process + "/cmdline")
			if args := strings.Split(string(command), "\x00"); len(args) == 4 {
				gateways[args[2]], _ = strconv.Atoi(filepath.Base(process))
			}
		}
	}
	return gateways
}
