package e2e

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

const stagedDockerfile = `FROM IMAGE AS build
SHELL ["/bin/sh", "-ec"]
RUN mkdir -p /out/lib /var/cache/own; echo image >/var/cache/own/file
RUN --mount=type=cache,target=/var/cache/own --mount=type=cache,target=/new/deep/cache,uid=7,mode=0700 \
    test ! -e /var/cache/own/file; echo cached >/var/cache/own/file; stat -c '%u %a' /new/deep/cache >/out/lib/a.txt
RUN --mount=type=cache,target=/var/cache/own cp /var/cache/own/file /out/lib/b.txt
RUN cp /var/cache/own/file /out/lib/c.txt; test ! -e /new; \
    touch /out/first; chown 7:8 /out/first; chmod 4750 /out/first; ln /out/first /out/second; ln -s first /out/link

FROM build AS unused
RUN false

FROM scratch
COPY --link --from=IMAGE /usr/bin/busybox /busybox
COPY --from=build /out /app
COPY --from=0 --chown=3:4 /out/*/[ab].txt /texts/
COPY --from=build / /whole
VOLUME /data
HEALTHCHECK CMD true
STOPSIGNAL SIGQUIT
`

func TestSlowBuildInStages(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r, name := newBuildRig(t), strings.Repeat("long.name-", 10)
	image := serveRegistry(t, "stages.registry.test", "", "").Push(t, "tools:1", glibcImage(t))
	build := func(status, more string) (model.Build, string) {
		return r.build(status, name, r.buildContext("Dockerfile", strings.ReplaceAll(stagedDockerfile, "IMAGE", image)+more))
	}

	build(model.BuildReady, "")
	got := r.stack.Must(t, "yurt", "run", "--template", name, "--", "/busybox", "sh", "-c", `/busybox cat /app/lib/*; /busybox readlink /app/link
		/busybox stat -c '%n %u:%g %a %h' /app/second /texts/*; /busybox ls -A /data /whole/proc; /busybox ls -Ad /whole/.yurt* /whole/bin 2>&-; true`)
	want := "7 700\ncached\nimage\nfirst\n/app/second 7:8 4750 2\n/texts/a.txt 3:4 644 1\n/texts/b.txt 3:4 644 1\n/data:\n\n/whole/proc:\n/whole/bin"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	// Each of the three bases takes a sandbox, and of the stages only the last does.
	if again, log := build(model.BuildReady, "ENV A=1"); again.Steps != 10 || again.CachedSteps != 9 || strings.Count(log, "Using sandbox") != 4 {
		t.Errorf("%d of %d steps were cached, and the log is %s", again.CachedSteps, again.Steps, log)
	}
	failed, _ := build(model.BuildFailed, "COPY --from=build /missing /")
	if f := failed.Failure; f.Step != 10 || !strings.Contains(f.Message, `stage "build" has no "/missing"`) {
		t.Errorf("the failure is %+v", f)
	}
}
