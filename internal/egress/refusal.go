package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// The gateway's own rules. Each class of address has one too, such as "yurt:private".
const (
	builtin          = "yurt:"
	ruleMismatch     = builtin + "name-mismatch"
	ruleUnknownAddr  = builtin + "unknown-address"
	ruleConnect      = builtin + "connect"
	ruleCredential   = builtin + "credential"
	ruleInterception = builtin + "interception"
	ruleUpstream     = builtin + "upstream"
	ruleConnLimit    = builtin + "connection-limit"
	ruleDNSLimit     = builtin + "dns-limit"
	ruleFenced       = builtin + "fenced"
	ruleChanged      = builtin + "policy-changed"
)

// refusal is why an attempt goes no further, in words that the guest may see.
type refusal struct {
	verdict      audit.Verdict
	status       int
	rule, reason string
}

func (r *refusal) Error() string { return r.reason }

func deny(rule, format string, args ...any) *refusal {
	return &refusal{audit.Deny, http.StatusForbidden, rule, fmt.Sprintf(format, args...)}
}

func denied(verdict policy.Verdict) *refusal { return deny(verdict.Rule, "%s", verdict.Reason) }

func uncheckable(reason string) *refusal { return deny(policy.RuleUncheckable, "%s", reason) }

func failed(status int, rule, reason string) *refusal {
	return &refusal{audit.Failed, status, rule, reason}
}

func tooMany(what string, limit int) *refusal {
	return &refusal{audit.Deny, http.StatusTooManyRequests, ruleConnLimit, fmt.Sprintf("the sandbox already has %d %s", limit, what)}
}

func credentialFailed(err error) *refusal {
	shown := fault.Public(err)
	reason := shown.Message + "; the request was not sent"
	switch shown.Code {
	case fault.Forbidden:
		return deny(ruleCredential, "%s", reason)
	case fault.Unavailable, fault.TooLarge, fault.Invalid:
		return failed(shown.Code.Status(), ruleCredential, reason)
	default:
		return failed(http.StatusBadGateway, ruleCredential, reason)
	}
}

// upstreamFailed names the kind of a failure and leaves out its text,
// which can quote a request, a reply or the addresses of the node's network.
func upstreamFailed(err error) *refusal {
	if known, ok := errors.AsType[*refusal](err); ok {
		return known
	}
	reason := "the server closed the connection or sent a broken reply"
	if proxy, ok := errors.AsType[*proxyError](err); ok {
		reason = proxy.message
	} else if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		reason = "the server's certificate is not trusted, so the request was not sent: " + certificate.Err.Error()
	} else if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		reason = "the node's resolver gave no answer for the name"
		if lookup.IsNotFound {
			reason = "the name has no address"
		}
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reason = "cannot reach the server: " + errno.Error()
	} else if errors.Is(err, context.DeadlineExceeded) {
		reason = "the server did not answer in time"
	} else if shown, ok := errors.AsType[*fault.Error](err); ok {
		reason = shown.Message
	}
	return failed(http.StatusBadGateway, ruleUpstream, reason)
}

// applyTo makes d the record of the refusal.
func (r *refusal) applyTo(d audit.Decision) audit.Decision {
	d.Verdict, d.Rule, d.Reason = r.verdict, r.rule, r.reason
	return d
}

// reply tells an HTTP client why. It uses text/plain, which git and most other tools show to their user.
func (r *refusal) reply(w http.ResponseWriter, destination string) {
	what := "blocked"
	if r.verdict == audit.Failed {
		what = "could not complete"
	}
	w.Header().Set("Yurt-Egress-Rule", r.rule)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Connection", "close")
	http.Error(w, fmt.Sprintf("yurt %s this request to %s: %s (rule %q)", what, destination, r.reason, r.rule), r.status)
}
