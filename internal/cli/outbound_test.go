package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
)

func TestRewindClaimsNoMoreThanItKnows(t *testing.T) {
	for want, outbound := range map[string]model.Outbound{
		`No outbound requests`:                         {},
		`may not be counted`:                           {Incomplete: true},
		`Connections to db.test:5432 were open`:        {Open: []string{"db.test:5432"}},
		`\n3 +pay.test:443\n2 +\(hosts whose names .*`: {Count: 5, Hosts: map[string]int{"pay.test:443": 3}},
	} {
		stdout, _, _ := runAgainst(t, answer(model.Rewound{Outbound: outbound}), "", "rewind", "i1", "--to", "5m")
		if !regexp.MustCompile(want).MatchString(stdout) || strings.Contains(stdout, "No outbound") != strings.HasPrefix(want, "No outbound") {
			t.Errorf("want %q, got\n%s", want, stdout)
		}
	}
}

func TestAFullLogSaysSoWhateverIsShown(t *testing.T) {
	log := model.DecisionList{Decisions: []model.Decision{{Verdict: "allow", Host: "pay.test", Port: 443, Rule: "yurt:audit-limit", Omitted: 3}}}
	for _, flag := range []string{"--denied=false", "--denied", "--json"} {
		stdout, stderr, _ := runAgainst(t, answer(log), "", "egress", "log", flag, "i1")
		if !strings.Contains(stderr, "only counts for 3 later") || strings.Contains(stdout, "pay.test") == (flag == "--denied") {
			t.Errorf("%s: %q and %q", flag, stdout, stderr)
		}
	}
}
