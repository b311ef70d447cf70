// Package monitoring holds the Grafana dashboard and the Prometheus alert rules, and the tests that keep them true.
package monitoring
