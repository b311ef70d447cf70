package egress

const ruleFenced = builtin + "fenced"

var errFencedOff = deny(ruleFenced, "the node has lost touch with the cluster, and this sandbox may be running elsewhere")

// fenced asks at every read, so that a process which was suspended passes nothing on before its timers fire.
func (g *Gateway) fenced() bool { return g.isFenced != nil && g.isFenced() }

// Cut resets the connections and requests under way. Call it when Config.Fenced turns true.
func (g *Gateway) Cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.flows {
		f.cut()
		delete(g.flows, f)
		g.refuse(f.decision, errFencedOff)
	}
}
