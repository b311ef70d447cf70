// Command yurt-guest is the first process of every sandbox. It must be linked statically.
package main

import "github.com/yurt-sandbox/yurt/internal/guest/agent"

func main() { agent.Main() }
