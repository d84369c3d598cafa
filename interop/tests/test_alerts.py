"""The example alerts and the guide to monitoring, against Prometheus' own tool and a live scrape."""

import re
import subprocess
from pathlib import Path

import yaml

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "guides/monitor.md").read_text(encoding="utf-8")
[GROUP] = yaml.safe_load((DOCS / "alerts.yml").read_text(encoding="utf-8"))["groups"]

# One node, with a sample each minute for an hour. `0+60x60` rises by 60 a minute.
HEALTHY = {
    "up{}": "1x60",
    "tidings_store_up{}": "1x60",
    "tidings_store_writable{}": "1x60",
    "tidings_store_held{}": "0x60",
    "tidings_start_time_seconds{}": "1x30 2x30",
    "tidings_commit_failures_total{}": "3x60",
    "tidings_outbox_missing{}": "0x60",
    'tidings_outbox_rows{state="pending"}': "7x60",
    'tidings_outbox_rows{state="waiting"}': "0x30 1x30",
    'tidings_outbox_rows{state="refused"}': "0x60",
    'tidings_outbox_results_total{result="published"}': "0+100x60",
    'tidings_source_refusals_total{reason="content"}': "3x60",
    'tidings_source_refusals_total{reason="signature"}': "0x30 1x30",
    "tidings_http_connections_displaced_total{}": "3x60",
    "tidings_errors_logged_total{}": "0x30 9x30",
    "tidings_partitions_held{}": "64x60",
    "tidings_outbox_failures_total{}": "3x60",
    'tidings_http_responses_total{code="202"}': "0+1000x60",
    'tidings_http_responses_total{code="422"}': "0+500x60",
    'tidings_http_responses_total{code="503"}': "0+1x60",
    'tidings_attempts_total{result="success"}': "0+100x60",
    'tidings_attempts_total{result="http_status"}': "0+1000x60",
    'tidings_attempts_total{result="dns"}': "0+10x60",
    'tidings_delivery_latency_seconds_bucket{le="1"}': "0+100x60",
    'tidings_delivery_latency_seconds_bucket{le="60"}': "0+100x60",
    'tidings_delivery_latency_seconds_bucket{le="+Inf"}': "0+100x60",
    "tidings_backlog_deliveries{}": "1000x60",
    'tidings_reader_lag_seconds{reader="search"}': "1x60",
    'tidings_commit_duration_seconds_bucket{le="0.1"}': "0+100x60",
    'tidings_commit_duration_seconds_bucket{le="1"}': "0+100x60",
    'tidings_commit_duration_seconds_bucket{le="+Inf"}': "0+100x60",
    "tidings_attempts_postponed_total{}": "3x60",
    "tidings_clock_trusted{}": "1x60",
    "tidings_clock_leaps_total{}": "2x60",
}
# The alert that fires, alone, when one of those series is otherwise.
FAULTS = [
    ("TidingsDown", "up{}", "0x60"),
    ("TidingsGone", "up{}", "1x30 stale"),
    ("TidingsRestarting", "tidings_start_time_seconds{}", "0+1x60"),
    ("TidingsStoreHeld", "tidings_store_held{}", "1x60"),
    ("TidingsOutboxMissing", "tidings_outbox_missing{}", "1x60"),
    ("TidingsOutboxNotDrained", 'tidings_outbox_results_total{result="published"}', "100x60"),
    ("TidingsOutboxRowsRefused", 'tidings_outbox_rows{state="refused"}', "1x60"),
    ("TidingsOutboxRowsWaiting", 'tidings_outbox_rows{state="waiting"}', "1x60"),
    ("TidingsSourceRefusedEvents", 'tidings_source_refusals_total{reason="content"}', "0x30 1x30"),
    ("TidingsSourceSignaturesFailing", 'tidings_source_refusals_total{reason="signature"}', "0+1x60"),
    ("TidingsOutOfConnections", "tidings_http_connections_displaced_total{}", "0+1x60"),
    ("TidingsLoggingErrors", "tidings_errors_logged_total{}", "0+1x60"),
    ("TidingsStoreFailing", "tidings_store_writable{}", "0x60"),
    ("TidingsStoreFailing", "tidings_store_up{}", "0x60"),
    ("TidingsStoreFailing", "tidings_commit_failures_total{}", "0+1x60"),
    ("TidingsNotSending", "tidings_partitions_held{}", "63x60"),
    ("TidingsOutboxStuck", "tidings_outbox_failures_total{}", "0+1x60"),
    ("TidingsRefusingRequests", 'tidings_http_responses_total{code="503"}', "0+30x60"),
    ("TidingsAttemptsFailing", 'tidings_attempts_total{result="dns"}', "0+9000x60"),
    ("TidingsDeliveriesLate", 'tidings_delivery_latency_seconds_bucket{le="1"}', "0x60"),
    ("TidingsBacklogLarge", "tidings_backlog_deliveries{}", "500001x60"),
    ("TidingsReaderBehind", 'tidings_reader_lag_seconds{reader="search"}', "0+60x60"),
    ("TidingsCommitsSlow", 'tidings_commit_duration_seconds_bucket{le="0.1"}', "0+50x60"),
    ("TidingsClockNotTrusted", "tidings_clock_trusted{}", "0x60"),
    ("TidingsClockLeaping", "tidings_clock_leaps_total{}", "0x30 2x30"),
    ("TidingsOutOfDescriptors", "tidings_attempts_postponed_total{}", "0+1x60"),
]


def promtool(*arguments, text=""):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_are_valid():
    promtool("check", "rules", "--lint-fatal", DOCS / "alerts.yml")


def test_a_scrape_is_valid(scrape):
    assert "\ntidings_build_info{" in scrape
    promtool("check", "metrics", text=scrape)


def test_the_scrape_configuration_is_valid(tmp_path):
    [example] = re.findall(r"^```yaml\n(.*?)^```", PAGE, re.M | re.S)
    (tmp_path / "prometheus.yml").write_text(example, encoding="utf-8")
    promtool("check", "config", "--syntax-only", tmp_path / "prometheus.yml")


def test_the_rules_name_only_series_that_exist(scrape):
    named = {name for rule in GROUP["rules"] for name in re.findall(r"tidings_\w+", rule["expr"])}
    assert named
    # This server has no outbox. The integration tests read that series from one that has.
    assert named - set(re.findall(r"^tidings_\w+", scrape, re.M)) == {"tidings_outbox_rows"}


def test_each_alert_fires_at_its_fault_and_none_in_health(tmp_path):
    def case(name, series, firing):
        node = '{job="tidings",instance="a",'
        inputs = [{"series": key.replace("{", node).replace(",}", "}"), "values": series[key]} for key in series]
        samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "45m"}
        return {"name": name, "input_series": inputs, "promql_expr_test": [check | {"exp_samples": samples}]}

    assert {alert for alert, _, _ in FAULTS} == {rule["alert"] for rule in GROUP["rules"]}
    cases = [case("healthy", HEALTHY, []), *(case(key, HEALTHY | {key: bad}, [alert]) for alert, key, bad in FAULTS)]
    cases.append(case("no node was ever scraped", {}, ["TidingsGone"]))
    plan = {"rule_files": [str(DOCS / "alerts.yml")], "tests": [each | {"interval": "1m"} for each in cases]}
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(plan), encoding="utf-8")
    promtool("test", "rules", tmp_path / "tests.yml")
