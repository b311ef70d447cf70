// Command nomad-driver-yurt is the task driver that Nomad loads. Install it in Nomad's plugin directory as "yurt".
package main

import (
	"os"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/plugin"
)

func main() {
	plugin.Serve(driver.About(), driver.New(plugin.Logger(os.Stderr)))
}
