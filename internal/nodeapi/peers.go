package nodeapi

import (
	"context"
	"errors"
	"net/netip"
)

// SetPeers implements Node. An older node has no such call and gives no error: it learns the addresses once it is upgraded.
func (c *Client) SetPeers(ctx context.Context, addrs []netip.Addr) error {
	if _, err := call[nothing](ctx, c, "set-peers", addrs); !errors.Is(err, errNoRoute) {
		return err
	}
	return nil
}
