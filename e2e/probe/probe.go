// Package probe plays a guest's part in the guard suite. A try is plain data,
// so that the very same one can run inside a guest and, as a control, on the node.
package probe

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"
)

const (
	patience = 30 * time.Second
	quiet    = 500 * time.Millisecond
	// dropped is how long to wait when the try's packets are expected to vanish.
	dropped = 2 * time.Second
)

// Try is one attempt to deliver some bytes.
type Try struct {
	// Before and After are shell commands. A try that has either runs alone.
	Before, After string
	// Shell is a command that makes the attempt, in place of the fields below.
	Shell string

	Network  string // as for net.Dial; tcp if empty
	From, To string
	// ALPN, if set, wraps the connection in TLS for ServerName. No certificate is checked.
	ALPN, ServerName string
	// Send is written piece by piece. An empty piece waits for a reply.
	Send [][]byte
	// Hopeless shortens the wait for a connection.
	Hopeless bool
}

type Result struct {
	Reply []byte
	Error string
	// Unprepared says that Before or After failed, so that the try proves nothing.
	Unprepared bool
}

func Run(tries []Try) []Result {
	results := make([]Result, len(tries))
	var running sync.WaitGroup
	room := make(chan struct{}, 12)
	for i, try := range tries {
		if try.Before+try.After == "" {
			running.Go(func() {
				room <- struct{}{}
				results[i] = try.run()
				<-room
			})
		}
	}
	running.Wait()
	for i, try := range tries {
		if try.Before+try.After != "" {
			before, beforeErr := shell(try.Before)
			results[i] = try.run()
			after, afterErr := shell(try.After)
			if err := errors.Join(beforeErr, afterErr); err != nil {
				results[i] = Result{Reply: append(before, after...), Error: err.Error(), Unprepared: true}
			}
		}
	}
	return results
}

func shell(command string) ([]byte, error) {
	return exec.Command("sh", "-ec", command).CombinedOutput()
}

func (t Try) run() (result Result) {
	var err error
	if t.Shell != "" {
		result.Reply, err = shell(t.Shell)
	} else {
		err = t.send(&result.Reply)
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result
}

func (t Try) send(reply *[]byte) error {
	conn, err := t.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, piece := range t.Send {
		if len(piece) == 0 {
			err = await(conn, reply)
		} else {
			_, err = conn.Write(piece)
			time.Sleep(20 * time.Millisecond) // so that it travels alone
		}
		if err != nil {
			return err
		}
	}
	if t.Network != "" {
		return nil
	}
	return await(conn, reply)
}

func (t Try) dial() (net.Conn, error) {
	dialer := net.Dialer{Timeout: patience}
	if t.Hopeless {
		dialer.Timeout = dropped
	}
	if t.Network != "" {
		return dialer.Dial(t.Network, t.To)
	}
	if t.From != "" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(t.From)}
	}
	conn, err := dialer.Dial("tcp", t.To)
	if err != nil || t.ALPN == "" {
		return conn, err
	}
	secure := tls.Client(conn, &tls.Config{ServerName: t.ServerName, NextProtos: []string{t.ALPN}, InsecureSkipVerify: true})
	return secure, conn.SetDeadline(time.Now().Add(patience))
}

// await reads until a reply has come and then stopped.
func await(conn net.Conn, reply *[]byte) error {
	buffer := make([]byte, 4096)
	for wait := patience; ; wait = quiet {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		n, err := conn.Read(buffer)
		if *reply = append(*reply, buffer[:n]...); err != nil && wait == quiet {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Search reads a file or a device to its end, and returns the words that it holds.
func Search(path string, words []string) (found map[string]bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const overlap = 256 // longer than any word
	found = map[string]bool{}
	for buffer := make([]byte, 1<<20); ; copy(buffer, buffer[len(buffer)-overlap:]) {
		n, err := io.ReadFull(file, buffer[overlap:])
		for _, word := range words {
			found[word] = found[word] || bytes.Contains(buffer[:overlap+n], []byte(word))
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return found, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
}
