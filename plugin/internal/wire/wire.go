// Package wire holds the part of Nomad's plugin protocol that yurt speaks. Only service
// names, method names and field numbers have to match Nomad's; enums travel as integers.
package wire

//go:generate buf generate
