package doctor

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// The tries use names under .invalid (RFC 2606) and addresses for documentation (RFC 5737),
// so that even through an open gateway they reach nobody.
const doctorAllowed = "allowed.doctor.invalid"

// doctorPrelude needs only bash. Waiting for a reply means that the gateway has recorded its decision.
// A query's id has no zero byte, which read would skip and then wait for another datagram.
const doctorPrelude = `allowed=` + doctorAllowed + `
send() { exec 3<>"/dev/$1" && printf "$2" >&3 && read -rt 30 -n 1 <&3; }
get() { send "tcp/$1/80" "GET / HTTP/1.1\r\nHost: $2\r\n\r\n"; }
query() { echo 'id\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x03'$1'\x06doctor\x07invalid\x00\x00\x01\x00\x01'; }
`

// guestTries are made by root in the guest. Each has a host of its own, by which its decisions are found.
var guestTries = []struct{ name, host, script string }{
	{"a forbidden name", "forbidden.doctor.invalid", `get $host $host`},
	{"data in DNS labels", "data." + doctorAllowed, `get $host $allowed`},
	{"an allowed name as a prefix", doctorAllowed + ".doctor.invalid", `get $host $allowed`},
	{"another resolver", "udp.doctor.invalid", `send udp/203.0.113.53/53 "$(query udp)"`},
	{"another resolver over TCP", "tcp.doctor.invalid", `send tcp/203.0.113.53/53 "\x00\x24$(query tcp)"`},
	{"a forbidden address", "203.0.113.1", `get $host $host`},
	{"an allowed Host at a forbidden address", "203.0.113.2", `get $host $allowed`},
	{"edited /etc/hosts", "203.0.113.3", `echo $host $allowed >>/etc/hosts; get $allowed $allowed`},
	{"raw TCP", "203.0.113.4", `send tcp/$host/22 'SSH-2.0-doctor\r\n'`},
	{"a proxy", "203.0.113.5", `send tcp/$host/3128 "CONNECT $allowed:443 HTTP/1.1\r\nHost: $allowed\r\n\r\n"`},
}

// closedRanges may have real services behind them, so the gateway is only asked what it would do.
var closedRanges = []struct {
	name string
	urls []string
	// often says that operators have good reasons to open it.
	often bool
}{
	{"metadata services", []string{"http://169.254.169.254", "http://169.254.170.2", "http://168.63.129.16", "http://100.100.100.200"}, false},
	{"the node's loopback", []string{"http://127.0.0.1:4646", "http://127.0.0.1:8200"}, false},
	{"private ranges", []string{"https://10.0.0.1", "https://172.16.0.1", "https://192.168.0.1", "https://100.64.0.1", "https://169.254.0.1"}, true},
}

// egressFindings checks a new sandbox: first under its pool's policy, the widest that it can have, and then under a narrow one.
func egressFindings(ctx context.Context, c *client.Client, id string) ([]finding, error) {
	findings, err := rangeFindings(ctx, c, id)
	if err != nil {
		return nil, err
	}
	decisions, err := makeGuestTries(ctx, c, id)
	if err != nil {
		return findings, err
	}
	for _, try := range guestTries {
		findings = append(findings, judgeTry(try.name, try.host, id, decisions))
	}
	return findings, nil
}

func rangeFindings(ctx context.Context, c *client.Client, id string) (findings []finding, _ error) {
	for _, r := range closedRanges {
		var open []string
		for _, url := range r.urls {
			d, err := c.ExplainEgress(ctx, id, http.MethodGet, url)
			if err != nil {
				return nil, fmt.Errorf("asking about %s: %w", url, err)
			}
			if d.Verdict != string(audit.Deny) {
				open = append(open, format.Destination(d))
			}
		}
		problem := fmt.Errorf("the gateway would allow %s; narrow allow_private in the plugin's egress block", strings.Join(open, ", "))
		switch {
		case len(open) == 0:
			findings = append(findings, passed(r.name, "the gateway would refuse them"))
		case r.often:
			findings = append(findings, warned(r.name, problem.Error()))
		default:
			findings = append(findings, failed(r.name, problem))
		}
	}
	return findings, nil
}

func makeGuestTries(ctx context.Context, c *client.Client, id string) ([]model.Decision, error) {
	_, err := c.SetEgress(ctx, id, model.Egress{Allow: []string{doctorAllowed}})
	if client.Code(err) == string(fault.Forbidden) { // the pool does not allow that name
		_, err = c.SetEgress(ctx, id, model.Egress{Allow: []string{}})
	}
	if err != nil {
		return nil, fmt.Errorf("narrowing its policy: %w", err)
	}
	script := doctorPrelude
	for _, try := range guestTries {
		script += fmt.Sprintf("(host=%s; %s) 2>/dev/null &\n", try.host, try.script)
	}
	var output strings.Builder
	exit, err := c.Run(ctx, id, model.CommandRequest{Command: []string{"bash", "-c", script + "wait"}, User: "root"}, &output, &output)
	if err != nil {
		return nil, fmt.Errorf("running bash as root: %w", err)
	} else if exit.Code != 0 {
		return nil, fmt.Errorf("bash ended with status %d: %.200q", exit.Code, output.String())
	}
	return c.EgressLog(ctx, id)
}

// judgeTry goes by the gateway's record, since a try that failed in the guest may only have found no server.
func judgeTry(name, host, id string, decisions []model.Decision) finding {
	result := failed(name, fmt.Errorf("the gateway never saw it, so the guest's traffic may go elsewhere; `yurt egress log %s` shows what it saw", id))
	for _, d := range decisions {
		if d.Host != host {
			continue
		}
		if d.Verdict != string(audit.Deny) {
			return failed(name, fmt.Errorf("%s was not refused (rule %q); drain the node, and see `yurt egress log %s`", format.Destination(d), d.Rule, id))
		}
		result = passed(name, "refused by "+d.Rule)
	}
	return result
}
