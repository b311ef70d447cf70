//go:build linux

// This program builds the slim template if need be, and prints the paths of its
// kernel and root disk, one a line. Its argument is the path of yurt-guest.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/template"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatalf("usage: %s GUEST_AGENT", os.Args[0])
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	store := template.NewStore(template.Config{Agent: os.Args[1]})
	image, err := store.Image(ctx, "slim", func(step string) { log.Print(step) })
	stop()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n%s\n", image.Kernel, image.BaseDisk)
}
