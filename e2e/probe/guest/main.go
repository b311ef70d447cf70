// Command guest is package probe as a program, which the tests copy into a sandbox.
//
//	guest                reads tries as JSON, and prints their results
//	guest FILE WORD...   prints the words that are in the file
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/yurt-sandbox/yurt/e2e/probe"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) > 0 {
		found, err := probe.Search(args[0], args[1:])
		for word, there := range found {
			if there {
				fmt.Println(word)
			}
		}
		return err
	}
	var tries []probe.Try
	if err := json.NewDecoder(os.Stdin).Decode(&tries); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(probe.Run(tries))
}
