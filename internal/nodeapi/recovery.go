package nodeapi

import "context"

// Bar names generations of a sandbox that must not start.
type Bar struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	// Generation is the highest of them.
	Generation int `json:"generation"`
}

// Bar implements Node.
func (c *Client) Bar(ctx context.Context, bar Bar) error {
	_, err := call[nothing](ctx, c, "bar", bar)
	return err
}
