//go:build !unix

package auditlog

import "errors"

func newSyslog(string, string) (sink, error) {
	return nil, errors.New("this system has no syslog; send the audit log to a file or a URL")
}
