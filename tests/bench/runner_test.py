"""The runner's parts that need no other host."""

import base64
import http.server
import json
import random
import re
import shutil
import tempfile
import threading
import unittest
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from rig import run_here

from runner import compare, hostlist, intervals, page, results, web
from runner.brokers import RABBITMQ
from runner.lab import TrialError
from runner.machine import Machine
from runner.presets import all_presets


class WithFolder(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)


class Ports(unittest.TestCase):
    def test_none_is_given_twice_or_could_go_to_an_outgoing_connection(self) -> None:
        machine = Machine()
        ports = {machine.free_port("127.0.0.1") for _ in range(2000)}
        self.assertEqual(len(ports), 2000)
        self.assertLess(max(ports), 32_768)


class Fetching(unittest.TestCase):
    def test_a_server_that_refuses_or_is_gone_fails_only_its_trial(self) -> None:
        with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
            threading.Thread(target=server.handle_request, daemon=True).start()
            with self.assertRaisesRegex(TrialError, "/metrics: 501"):
                web.fetch(f"http://127.0.0.1:{server.server_port}/metrics")
        with self.assertRaisesRegex(TrialError, "/metrics: .*refused"):
            web.fetch(f"http://127.0.0.1:{Machine().free_port('127.0.0.1')}/metrics")


class HostList(WithFolder):
    def test_a_file_reads_the_same_however_it_was_saved(self) -> None:
        wanted = {"ann@n1": "10.0.0.1", "n09": "n09-ib", "n10": "n10-ib", "last": ""}
        text = "# rack 1\r\n\r\n ann@n1 = 10.0.0.1 \r\nn[09-10]=n[09-10]-ib,  # two\r\n\tlast"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            (self.folder / "hosts").write_bytes(text.encode(encoding))
            self.assertEqual(hostlist.read(self.folder / "hosts"), wanted)

    def test_what_is_not_a_list_of_hosts_is_refused_with_the_cause(self) -> None:
        for text, cause in (
            ("# none", "empty"),
            ("n1,N1", "listed twice"),
            ("-v", "not a host"),
            ("n1;n2", "not a host"),
            ("n1:2222", "ssh -p PORT"),
            ("n[3-1]", "ranges"),
            ("n[1-2]=m[1-3]", "ranges"),
            ("n[1-999999999]", "1 to 256"),
            ("n[1-256],m", "at most 256"),
        ):
            with self.subTest(text), self.assertRaisesRegex(hostlist.HostListError, cause):
                hostlist.parse(text)


class Intervals(unittest.TestCase):
    def test_the_ranks_are_those_of_the_sign_test(self) -> None:
        for count, ranks in ((1, None), (5, None), (6, (1, 6)), (9, (2, 8)), (100, (40, 61))):
            self.assertEqual(intervals.of_median(range(count, 0, -1)), ranks)

    def test_it_holds_the_median_of_a_skewed_source_95_times_in_100(self) -> None:
        dice = random.Random(1)
        found = [
            intervals.of_median([dice.lognormvariate(0, 2) for _ in range(12)]) for _ in range(4000)
        ]
        held = sum(low <= 1 <= high for low, high in filter(None, found))
        self.assertTrue(3800 <= held <= 3900, held)

    def test_drift_that_touches_both_sides_leaves_a_ratio_sharp(self) -> None:
        self.assertEqual(intervals.of_ratio([2, 4, 6, 8, 10, 12], range(1, 7)), (2, 2))


def outcome(
    name: str, least: float, lower_is_better: bool = False, count: int = 6
) -> results.Outcome:
    ours = results.side_of("ours", [least + step for step in range(count)])
    return results.Outcome(name, "us", lower_is_better, None, False, ours=ours)


class Comparing(unittest.TestCase):
    def test_a_change_counts_only_beyond_the_intervals(self) -> None:
        pairs = {
            "better": (outcome("a", 10), outcome("a", 16)),
            "worse": (outcome("b", 10, True), outcome("b", 16, True)),
            "within noise": (outcome("c", 10), outcome("c", 15)),
            "too few runs": (outcome("d", 10), outcome("d", 99, count=5)),
            "only before": (outcome("e", 10), outcome("f", 10)),
        }
        before, after = (results.Run({}, list(side)) for side in zip(*pairs.values(), strict=True))
        verdicts = [line[5] for line in compare.table_of(before, after)[1:]]
        self.assertEqual(verdicts, [*pairs, "only after"])


class WholeRuns(WithFolder):
    def measure(self, *flags: str) -> results.Run:
        done = run_here("--smoke", "--output", self.folder / "run", *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return results.load(self.folder / "run.json")

    def test_a_run_is_saved_plotted_and_compared(self) -> None:
        run = self.measure("rocketnet/tcp/round-trip", "--repeats", "6")
        self.assertIsNotNone(run.outcomes[0].ratio_interval)
        self.assertTrue(run.about["versions"]["compiler"] and run.about["hosts"][0]["cpu"])

        odd = '<b>it\'s `date` & "more"'
        html = page.as_html(replace(run, outcomes=[replace(run.outcomes[0], row=f"{odd}/x")]))
        self.assertNotIn("<b>", html)
        (chart,) = re.findall(r'base64,([^"]*)', html)
        labels = "".join(ElementTree.fromstring(base64.b64decode(chart)).itertext())
        self.assertIn("bare socket", labels)
        self.assertIn(odd.replace("'", "\u2019"), labels)

        other = json.loads((self.folder / "run.json").read_text())
        other["versions"]["compiler"] = "another"
        (self.folder / "other.json").write_text(json.dumps(other))
        text = run_here("--compare", self.folder / "run.json", self.folder / "other.json").stdout
        self.assertRegex(text, r"(?s)\+0.0% +\| within noise.*differ in compiler")

    def test_a_wrong_flag_is_refused_with_the_cause(self) -> None:
        for flags, cause in (
            (["--figure", "nessie"], "there are .*nessie-size"),
            (["--figure", "libception-mode", "--namespaces", "2"], "this machine only"),
            (["--scale", "0.1"], "only to a --figure"),
            (["--without", "Reddis"], "there are .*Redis"),
            (["--hosts-file", str(self.folder / "absent")], "No such file"),
            (["--compare", __file__, __file__], "not the JSON of a run"),
        ):
            done = run_here("--list", *flags)
            self.assertEqual(done.returncode, 2)
            self.assertRegex(done.stderr, cause)

    def test_a_row_of_each_figure_runs_and_shows_what_was_published(self) -> None:
        wanted = []
        for preset in all_presets():
            rows = [row for row in preset.rows("tcp", 1) if row.published and not row.needs_rdma]
            wanted += [row.name for row in rows[-1:] if not row.name.startswith("libception-sch")]
        without = [] if Path(RABBITMQ).exists() else ["--without", "RabbitMQ"]
        outcomes = self.measure("--figure", "*", *without, *wanted).outcomes
        self.assertCountEqual([each.row for each in outcomes], wanted)
        for each in outcomes:
            self.assertTrue(each.published and (each.ours or each.verdict == "skipped"), each)
