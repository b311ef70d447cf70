// Package otlp sends traces to an OpenTelemetry collector. It is apart from package telemetry so that
// only the programs that export have to build an exporter.
package otlp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const flushFor = 3 * time.Second

// Check returns an error unless endpoint is a collector's base URL. The error does not repeat it, since it may hold a password.
func Check(endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") || u.User != nil || u.RawQuery != "" {
		return errors.New("the OTLP endpoint must be a URL such as http://127.0.0.1:4318, with no query; credentials go in OTEL_EXPORTER_OTLP_HEADERS")
	}
	return nil
}

// Start makes the process trace to the collector at endpoint, over OTLP/HTTP, until stop is called. If endpoint
// is empty, OpenTelemetry's variables name it, and without those tracing stays off. They also set the rest.
func Start(service, version, endpoint string, log *slog.Logger) (stop func(), err error) {
	traces, err := tracesURL(endpoint)
	if err != nil || traces == "" {
		return func() {}, err
	}
	for _, name := range []string{"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"} {
		if protocol := os.Getenv(name); protocol == "http/protobuf" {
			break
		} else if protocol != "" {
			return nil, fmt.Errorf("%s is %q, and yurt sends only http/protobuf; use the collector's HTTP port, usually 4318", name, protocol)
		}
	}
	ctx := context.Background()
	about, err := resource.New(ctx, resource.WithHost(),
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version)), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("check OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(traces))
	if err != nil {
		return nil, fmt.Errorf("make the OTLP exporter: %w", err)
	}
	seldom := rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		seldom.Do(func() { log.Warn("traces are not being exported", "error", err) })
	}))
	// The batcher drops spans when its queue is full, so a slow collector holds up nothing.
	provider := sdk.NewTracerProvider(sdk.WithResource(about), sdk.WithBatcher(exporter))
	telemetry.TraceTo(provider)
	return func() {
		telemetry.TraceTo(nil)
		ctx, cancel := context.WithTimeout(ctx, flushFor)
		defer cancel()
		_ = provider.Shutdown(ctx) // what is not sent by then is dropped
	}, nil
}

// tracesURL returns where spans are posted, or "" if tracing is off.
func tracesURL(endpoint string) (string, error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return "", nil
	}
	if endpoint == "" {
		if whole := os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"); whole != "" {
			return whole, Check(whole)
		}
		if endpoint = os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"); endpoint == "" {
			return "", nil
		}
	}
	return strings.TrimSuffix(endpoint, "/") + "/v1/traces", Check(endpoint)
}
