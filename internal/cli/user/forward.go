package user

import (
	"context"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

// forwardCheck is how often forward asks whether its sandbox is still there.
const forwardCheck = 5 * time.Second

func Forward(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:   "forward ID [LOCAL:]PORT",
		Short: "Reach a sandbox's TCP port on this machine's loopback",
		Long: `Reach a sandbox's TCP port on 127.0.0.1 until Ctrl-C, and print the address. A LOCAL port of 0
takes a free one. The sandbox does not time out meanwhile.`,
		Example: "  yurt forward $id 8000\n  yurt forward $id 15432:5432",
		Args:    cmdline.Takes("ID", "PORT"),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			localText, portText, both := strings.Cut(args[1], ":")
			if !both {
				portText = localText
			}
			port, err := parseNumber("PORT", portText, 1, math.MaxUint16)
			if err != nil {
				return err
			}
			local, err := parseNumber("LOCAL", localText, 0, math.MaxUint16)
			if err != nil {
				return err
			}
			return forward(ctx, a, c, args[0], local, port)
		}),
	}
}

func forward(ctx context.Context, a *cmdline.App, c *client.Client, id string, local, port int) error {
	if _, err := c.Get(ctx, id); err != nil {
		return err
	}
	defer c.KeepAlive(ctx, id)()
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(local)))
	if err != nil {
		return fmt.Errorf("%w; choose another local port, as in 0:%d", err, port)
	}
	defer listener.Close()
	fmt.Fprintln(a.Out, listener.Addr())

	stopped := make(chan error, 1)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				stopped <- err
				return
			}
			go func() {
				defer conn.Close()
				tunnel, err := c.Dial(ctx, id, port)
				if err != nil {
					a.Warnf("%s", err)
					return
				}
				splice.Join(conn, tunnel)
			}()
		}
	}()
	for checks := time.Tick(forwardCheck); ; {
		select {
		case err := <-stopped:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-checks:
			if _, err := c.Get(ctx, id); client.Code(err) == model.CodeSandboxNotFound {
				return err
			}
		}
	}
}

func TrafficToken(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:     "traffic-token ID",
		Short:   "Print the token that opens a sandbox's private ports, and nothing else",
		Example: `  curl -H "E2B-Traffic-Access-Token: $(yurt traffic-token $id)" https://8000-$id.$E2B_DOMAIN/`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			token, err := c.Inspect().TrafficToken(ctx, args[0])
			if err == nil {
				_, err = fmt.Fprintln(a.Out, token)
			}
			return err
		}),
	}
}
