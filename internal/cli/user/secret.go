package user

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

// maxSecretRead is above the API's limit, so that the API is the one to state it.
const maxSecretRead = 128 << 10

func Secret(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Store secrets that sandboxes use but never see",
		Long: `Store secrets in Vault. A sandbox made with --credential HOST=NAME has the secret added to its
HTTPS requests for that host, outside the VM. No command shows a value again.`,
	}
	cmd.AddCommand(secretPutCommand(a), secretListCommand(a), secretRemoveCommand(a))
	return cmd
}

func secretPutCommand(a *cmdline.App) *cobra.Command {
	var request model.SecretRequest
	cmd := &cobra.Command{
		Use:   "put NAME --host HOST [flags]",
		Short: "Store a secret, with where and how it may be sent",
		Long: `Store a secret, with where and how it may be sent. The value comes on standard input, without
the line ends around it. Putting it again replaces the value and every setting.`,
		Example: `  echo "$TOKEN" | yurt secret put github --host api.github.com
  yurt secret put anthropic --host api.anthropic.com --header x-api-key < key.txt
  yurt secret put git --host github.com --scheme basic --username x-access-token \
      --path '/acme/*/info/refs' --path '/acme/*/git-upload-pack'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 { // it is most likely the value, so it is not repeated
				return errors.New("the value comes on standard input, where no process list or shell history shows it")
			}
			return cmdline.Takes("NAME")(cmd, args)
		},
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if len(request.Hosts) == 0 {
				return cmdline.Usagef("missing --host: a secret is only ever sent to the hosts that it names")
			}
			request.Scheme = cmp.Or(request.Scheme, impliedScheme(request))
			if request.Value, err = readSecret(a, args[0]); err != nil {
				return err
			}
			if request.Scheme == "bearer" && strings.HasPrefix(strings.ToLower(request.Value), "bearer ") {
				return errors.New(`the value starts with "Bearer", which yurt adds itself: give the token alone`)
			}
			_, err = c.Secrets().Put(ctx, args[0], request)
			return err
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&request.Hosts, "host", nil, "a `host` that it may be sent to, such as api.example.com or *.example.com:8443 (repeatable)")
	flags.StringSliceVar(&request.Methods, "method", nil, "send it only with this `method` (repeatable)")
	flags.StringArrayVar(&request.Paths, "path", nil, "send it only to this `path`, where * matches any text (repeatable)")
	flags.StringVar(&request.Scheme, "scheme", "", "bearer, basic, header, query, sigv4 or placeholder (default: what the flags below imply, else bearer)")
	flags.StringVar(&request.Username, "username", "", "the user's `name` for basic, or the access key id for sigv4")
	flags.StringVar(&request.Header, "header", "", "the `name` of the header that carries it")
	flags.StringVar(&request.Param, "param", "", "the `name` of the query parameter that carries it")
	flags.StringVar(&request.Region, "region", "", "the `region` for sigv4")
	flags.StringVar(&request.Service, "service", "", "the `service` for sigv4, such as s3")
	return cmd
}

func impliedScheme(request model.SecretRequest) string {
	switch {
	case request.Region != "" || request.Service != "":
		return "sigv4"
	case request.Username != "":
		return "basic"
	case request.Header != "":
		return "header"
	case request.Param != "":
		return "query"
	}
	return "bearer"
}

func readSecret(a *cmdline.App, name string) (string, error) {
	var value []byte
	var err error
	if fd, ok := terminal(a.In); ok {
		value, err = promptHidden(a, fd, fmt.Sprintf("Value of %s (not shown): ", format.Printable(name)))
	} else {
		// Windows saves text with a byte order mark, and its PowerShell as UTF-16.
		value, err = io.ReadAll(transform.NewReader(io.LimitReader(a.In, maxSecretRead), unicode.BOMOverride(transform.Nop)))
	}
	if err != nil {
		return "", fmt.Errorf("reading the value: %w", err)
	}
	if !utf8.Valid(value) {
		return "", fmt.Errorf("the value is %w", errNotUTF8)
	}
	text := strings.Trim(string(value), "\r\n")
	if text == "" {
		return "", errors.New("the value is empty; it comes on standard input")
	}
	return text, nil
}

func secretListCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "List secrets, without their values",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			secrets, err := c.Secrets().List(ctx)
			rows := [][]string{{"NAME", "SCHEME", "HOSTS", "METHODS", "PATHS", "VERSION", "UPDATED"}}
			for _, s := range secrets {
				if len(s.Hosts) == 0 { // its binding is in its data, which the API cannot read
					s.Scheme = "-"
				}
				rows = append(rows, []string{
					s.Name, s.Scheme, format.OrDash(strings.Join(s.Hosts, ",")), format.OrDash(strings.Join(s.Methods, ",")),
					format.OrDash(strings.Join(s.Paths, ",")), strconv.Itoa(s.Version), format.Time(s.UpdatedAt),
				})
			}
			return secrets, rows, err
		}),
	})
}

func secretRemoveCommand(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"delete"},
		Short:   "Delete secrets, with every version",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, names []string) error {
			return a.Each(names, func(name string) error { return c.Secrets().Delete(ctx, name) })
		}),
	}
}
