// Package linkcert describes the certificates of the link between the API and the nodes.
// Package vault issues them, and package nodeapi uses them.
package linkcert

// The names in the link's certificates. Separate Vault roles issue them, and each
// end checks the other's, so that one node's certificate commands no other node.
const (
	NodeName = "node.yurt.internal"
	APIName  = "api.yurt.internal"
)

// PEM is what one end of the link needs.
type PEM struct {
	CA, Certificate, Key []byte
}
