package spec

import "github.com/yurt-sandbox/yurt/internal/fault"

// CheckPort refuses a number that is no TCP port.
func CheckPort(port int) error {
	if port < 1 || port > 65535 {
		return fault.Invalidf("%d is not a port; a port is 1 to 65535", port)
	}
	return nil
}

// Ingress says how a sandbox's ports are reached from outside.
type Ingress struct {
	// Private makes every port demand the traffic token.
	Private bool `json:"private,omitempty"`
	// Host replaces the Host header of requests. "${PORT}" in it stands for the port.
	Host string `json:"host,omitempty"`
	// TLSPorts are the ports on which the guest speaks HTTPS. Their certificates are not checked.
	TLSPorts []int `json:"tls_ports,omitempty"`
}
