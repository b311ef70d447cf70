package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func init() { register(groupAccess, secretCommand) }

// maxSecretRead is above the API's limit, so that the API is the one to state it.
const maxSecretRead = 128 << 10

func secretCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Store secrets that sandboxes use but never see",
		Long: `Store secrets in Vault. A sandbox made with --credential HOST=NAME has the secret added to its
HTTPS requests for that host, outside the VM. No command shows a value again.`,
	}
	cmd.AddCommand(secretPutCommand(a), secretListCommand(a), secretRemoveCommand(a))
	return cmd
}

func secretPutCommand(a *App) *cobra.Command {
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
			return takes("NAME")(cmd, args)
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if len(request.Hosts) == 0 {
				return usagef("missing --host: a secret is only ever sent to the hosts that it names")
			}
			if request.Scheme == "" {
				request.Scheme = impliedScheme(request)
			}
			if request.Value, err = a.readSecret(args[0]); err != nil {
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

func (a *App) readSecret(name string) (string, error) {
	var value []byte
	var err error
	if fd, ok := terminal(a.In); ok {
		value, err = a.promptHidden(fd, fmt.Sprintf("Value of %s (not shown): ", printable(name)))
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

// promptHidden reads in raw mode, where Ctrl-C is a key, so that it cannot leave the echo off.
func (a *App) promptHidden(fd int, prompt string) ([]byte, error) {
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, err
	}
	defer func() { _ = term.Restore(fd, before) }()
	line, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{a.In, a.Err}, "").ReadPassword(prompt)
	if errors.Is(err, io.EOF) {
		fmt.Fprint(a.Err, "\r\n")
		return nil, exitStatus(statusFailed)
	}
	if len(line) >= maxTypedLine {
		return nil, errors.New("it is too long to type; pipe it in")
	}
	return []byte(line), err
}

// maxTypedLine is where package term silently stops taking keys.
const maxTypedLine = 4096

func secretListCommand(a *App) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "List secrets, without their values",
		Args:    takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			secrets, err := c.Secrets().List(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "SCHEME", "HOSTS", "METHODS", "PATHS", "VERSION", "UPDATED"}}
			for _, s := range secrets {
				if len(s.Hosts) == 0 { // its binding is in its data, which the API cannot read
					s.Scheme = "-"
				}
				rows = append(rows, []string{
					s.Name, s.Scheme, orDash(strings.Join(s.Hosts, ",")), orDash(strings.Join(s.Methods, ",")),
					orDash(strings.Join(s.Paths, ",")), strconv.Itoa(s.Version), formatTime(s.UpdatedAt),
				})
			}
			return a.show(asJSON, secrets, rows)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func secretRemoveCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"delete"},
		Short:   "Delete secrets, with every version",
		Args:    takes("NAME..."),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, names []string) error {
			return a.each(names, func(name string) error { return c.Secrets().Delete(ctx, name) })
		}),
	}
}
