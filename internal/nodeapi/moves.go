package nodeapi

import "context"

// Abandon implements Node.
func (c *Client) Abandon(ctx context.Context, allocID string) error {
	_, err := call[nothing](ctx, c, "abandon", allocID)
	return err
}

// MarkPrepared implements Node.
func (c *Client) MarkPrepared(ctx context.Context) error {
	_, err := call[nothing](ctx, c, "mark-prepared", nothing{})
	return err
}
