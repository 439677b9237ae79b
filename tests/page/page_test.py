"""page_test.py ROCKETSTREAMS: the edge's page in headless Chromium, against real servers.

ROCKET_TEST_HLS_JS names hls.min.js, of the version that an edge uses by default. It heeds
GTEST_FILTER and reports as GoogleTest does. If ROCKET_TEST_SCREENSHOTS names a folder, each test
leaves a picture of its last state there.
"""

import contextlib
import functools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from chromium import TIMEOUT_S, Browser, Tab, find_chromium
from deployment import CLIP_SECONDS, H264, PICTURE, SOUND, Deployment, kill, make_clip

BROWSERS = 2  # The tests spend most of their time waiting.
VIDEO = "document.querySelector('video')"
TEXT = "document.body.innerText"
STATUS = "document.querySelector('[role=status]')"
LINKS = "[...document.querySelectorAll('a[href^=\"#\"]')]"

Test = Callable[[Tab, Deployment], None]
TESTS: list[Test] = []


def test(function: Test) -> Test:
    TESTS.append(function)
    return function


@functools.cache
def clip() -> bytes:
    return make_clip(*PICTURE, *H264, seconds=CLIP_SECONDS)


def link(name: str) -> str:
    return f"{LINKS}.find(link => link.textContent === {json.dumps(name)})"


def row(name: str) -> str:
    return f"{link(name)}.closest('li, tr').innerText"


def expect_status(tab: Tab, words: str) -> None:
    tab.wait_for(f"{STATUS}.innerText.includes({json.dumps(words)})")


def expect_to_play(tab: Tab, name: str = "") -> None:
    """It says so, the picture moves, and the address and the title name the stream."""
    expect_status(tab, "Playing")
    start = tab.evaluate(f"{VIDEO}.currentTime")
    tab.wait_for(f"{VIDEO}.currentTime > {start} && {VIDEO}.videoWidth === 160")
    if name:
        assert tab.evaluate("decodeURIComponent(location.hash)") == f"#{name}"
        assert tab.evaluate("document.title").startswith(name)


def open_with(tab: Tab, site: Deployment, *names: str, address: str = "") -> None:
    site.start_ingest()
    site.start_edge()
    for name in names:
        site.publish(quote(name, safe="@"), clip())
    tab.open(site.url + address)
    tab.wait_for(f"{LINKS}.length === {len(names)}")


def after_refreshes(tab: Tab, count: int) -> None:
    """Waits until the page has taken in that many more lists of streams."""
    requests = "performance.getEntriesByName(new URL('streams.json', location).href).length"
    tab.wait_for(f"{requests} >= {tab.evaluate(requests) + count}")


@test
def tells_of_a_stalled_stream_and_plays_on_after_restarts(tab: Tab, site: Deployment) -> None:
    ingest = site.start_ingest()
    encoder = site.start_encoder("cam")
    site.start_edge()
    tab.open(site.url)
    expect_to_play(tab)
    kill(encoder)
    expect_status(tab, "stalled")
    tab.wait_for(f"{row('cam')}.includes('stalled')")

    def expect_new_pictures() -> None:
        tab.wait_for(f"{VIDEO}.buffered.end({VIDEO}.buffered.length - 1) - {VIDEO}.currentTime > 1")
        expect_to_play(tab, "cam")
        tab.wait_for(f"{row('cam')}.includes('live')")

    tab.wait_for(f"{VIDEO}.readyState < 3")  # All that it had has been played.
    site.start_encoder("cam")
    expect_new_pictures()

    kill(ingest)
    expect_status(tab, "cannot reach its ingest node")
    tab.wait_for(f"{VIDEO}.readyState < 3")
    site.start_ingest()
    expect_new_pictures()


@test
def tells_an_empty_edge_from_one_with_no_upstream(tab: Tab, site: Deployment) -> None:
    ingest = site.start_ingest()
    site.start_edge()
    tab.open(site.url)
    expect_status(tab, "No stream is live")
    kill(ingest)
    expect_status(tab, "cannot reach its ingest node")
    assert "ffmpeg" not in tab.evaluate(TEXT)
    site.start_ingest()
    expect_status(tab, "No stream is live")
    assert "-f hls -method PUT" in tab.evaluate(TEXT)


@test
def calls_nothing_live_while_the_edge_is_down(tab: Tab, site: Deployment) -> None:
    site.start_ingest()
    edge = site.start_edge()
    site.publish("cam", clip())
    tab.open(site.url)
    expect_to_play(tab)
    kill(edge)
    expect_status(tab, "The edge does not answer")
    assert "live" not in tab.evaluate(row("cam"))
    site.start_edge()
    expect_to_play(tab, "cam")


@test
def lists_streams_and_names_the_cause_if_the_script_never_comes(tab: Tab, site: Deployment) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        script = f"http://127.0.0.1:{silent.getsockname()[1]}/hls.js"
        site.start_ingest()
        site.start_edge(["--hls-js", script])
        site.publish("cam", clip())
        # As in a browser with no HLS of its own.
        unable = "HTMLMediaElement.prototype.canPlayType = () => ''"
        tab.call("Page.addScriptToEvaluateOnNewDocument", source=unable)
        tab.open(site.url)
        tab.wait_for(f"{row('cam')}.includes('live')")
        expect_status(tab, "cannot play the stream")
        assert f"did not load from {script}" in tab.evaluate(TEXT)
        assert "--hls-js FILE" in tab.evaluate(TEXT)


@test
def runs_the_default_script_only_if_it_is_unaltered(tab: Tab, site: Deployment) -> None:
    site.start_ingest()
    site.start_edge([])
    site.publish("cam", clip(), ended=True)
    version = json.loads((site.hls_js.parents[1] / "package.json").read_text())["version"]
    cdn = f"https://cdn.jsdelivr.net/npm/hls.js@{version}/dist/hls.min.js"
    tab.stand_in_for(cdn, site.hls_js.read_bytes() + b"\n")
    tab.open(site.url)
    tab.wait_for(f"{TEXT}.includes('did not load from {cdn}')")
    assert "integrity" in tab.complaints.pop()
    assert tab.evaluate("typeof Hls") == "undefined"
    if tab.evaluate(f"{VIDEO}.canPlayType('application/vnd.apple.mpegurl')"):
        expect_to_play(tab, "cam")

    tab.stand_in_for(cdn, site.hls_js.read_bytes())
    tab.call("Page.reload", ignoreCache=True)
    tab.wait_for(f"{VIDEO}.src.startsWith('blob:')")
    expect_to_play(tab, "cam")


@test
def tells_of_the_end_and_plays_a_stream_that_begins_again(tab: Tab, site: Deployment) -> None:
    site.start_ingest()
    site.start_edge()
    site.publish("cam", clip(), ended=True)
    tab.open(site.url)
    expect_to_play(tab, "cam")
    tab.evaluate(f"{VIDEO}.currentTime = {VIDEO}.duration - 0.2")
    expect_status(tab, "has ended")
    assert "ended" in tab.evaluate(row("cam"))
    site.publish("cam", make_clip(*PICTURE, *H264))
    expect_to_play(tab, "cam")


@test
def refuses_a_script_that_it_cannot_serve(_: Tab, site: Deployment) -> None:
    secret = site.folder / "secret"
    secret.write_text("0123456789abcdef0123456789abcdef\n")
    for value, cause in {
        str(site.folder / "absent.js"): "No such file",
        str(secret): "is not hls.js",
        "https://user:password@127.0.0.1/hls.js": "no password",
        "https://127.0.0.1; script-src *": "needs a host name",
    }.items():
        words = ["edge", "tcp://127.0.0.1:1", "--http", "127.0.0.1:0", "--hls-js", value]
        done = subprocess.run(
            [site.rocketstreams, *words], capture_output=True, text=True, timeout=TIMEOUT_S / 6
        )
        assert done.returncode == 2 and cause in done.stderr, done


@test
def the_address_names_what_plays(tab: Tab, site: Deployment) -> None:
    open_with(tab, site, "cam", "a@b")
    expect_to_play(tab)
    assert tab.evaluate("decodeURIComponent(location.hash)") in ("#cam", "#a@b")
    tab.evaluate("location.hash = 'later'")
    expect_status(tab, "no such stream")
    assert tab.evaluate(f"{VIDEO}.paused && {VIDEO}.readyState === 0")
    site.publish("later", clip())
    expect_to_play(tab, "later")
    tab.evaluate("location.hash = '%61%40b'")
    tab.wait_for(f"{link('a@b')}.hasAttribute('aria-current')")
    expect_to_play(tab, "a@b")
    tab.evaluate("location.hash = '100%'")
    expect_status(tab, "no such stream")
    tab.evaluate("history.back()")
    expect_to_play(tab, "a@b")


@test
def any_name_stays_text_and_plays(tab: Tab, site: Deployment) -> None:
    names = ['<img src=x onerror="alert(1)">', "caméra 1 #?&%20\\'", "javascript:alert(1)"]
    open_with(tab, site, *names)
    for name in names:
        tab.click(link(name))
        tab.wait_for(f"{link(name)}.hasAttribute('aria-current')")
        expect_to_play(tab, name)
    assert tab.evaluate("document.querySelectorAll('main img').length") == 0
    # Were markup to get in, it could not run.
    tab.evaluate("document.body.insertAdjacentHTML('beforeend', '<img src=x onerror=\"ran=1\">')")
    after_refreshes(tab, 1)
    assert tab.evaluate("typeof ran") == "undefined"
    assert "Content Security Policy" in tab.complaints.pop()


@test
def says_in_plain_words_that_a_codec_is_lacking(tab: Tab, site: Deployment) -> None:
    open_with(tab, site, address="#mpeg2")
    mpeg2 = ["-c:v", "mpeg2video"]
    hevc = ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=none"]
    streams = {
        "mpeg2": (make_clip(*PICTURE, *mpeg2), "cannot decode the stream"),
        "mpeg2-aac": (make_clip(*PICTURE, *SOUND, *mpeg2, "-c:a", "aac"), "lacks its video codec"),
        "ac3": (make_clip(*PICTURE, *SOUND, *H264, "-c:a", "ac3"), "lacks its audio codec"),
        "hevc": (make_clip(*PICTURE, *hevc), "cannot decode the stream"),
    }
    streams["aac"] = (make_clip(*PICTURE, *SOUND, *H264, "-c:a", "aac"), "Playing")
    for name, (segment, _) in streams.items():
        site.publish(name, segment)
    for name, (_, words) in streams.items():
        tab.evaluate(f"location.hash = '{name}'")
        tab.wait_for(f"{link(name)}.hasAttribute('aria-current')")
        expect_status(tab, words)
    assert "codec" not in tab.evaluate(f"{STATUS}.innerText")


@test
def works_by_keyboard_and_keeps_the_viewers_place(tab: Tab, site: Deployment) -> None:
    open_with(tab, site, "b", "c", "d", address="#b")
    expect_to_play(tab, "b")
    focused = "document.activeElement"
    for _ in range(20):  # The video's own controls come first.
        if not tab.evaluate(f"{focused} === {link('c')}"):
            tab.press("Tab")
    tab.press("Enter")
    tab.wait_for("location.hash === '#c'")
    after_refreshes(tab, 1)
    expect_to_play(tab, "c")
    tab.evaluate(f"{VIDEO}.focus()")
    tab.press(" ")
    tab.wait_for(f"{VIDEO}.paused && !{STATUS}.innerText.includes('Playing')")

    place = f"[{VIDEO}.paused, {VIDEO}.currentTime, {VIDEO}.src, {focused}.textContent]"
    tab.evaluate(f"""{link("d")}.focus();
        var announcements = 0;
        new MutationObserver(() => ++announcements)
          .observe({STATUS}, {{subtree: true, childList: true, characterData: true}})""")
    before = tab.evaluate(place)
    site.publish("a", clip())
    tab.wait_for(link("a"))
    assert tab.evaluate(place) == before, tab.evaluate(place)
    assert tab.evaluate("announcements") == 0

    # Not even the loss and return of its stream starts it again.
    site.upload("DELETE", "/c")
    tab.wait_for(f"!{link('c')}")
    site.publish("c", clip())
    tab.wait_for(link("c"))
    after_refreshes(tab, 1)
    assert tab.evaluate(place) == before, tab.evaluate(place)
    site.upload("DELETE", "/d")
    tab.wait_for(f"{focused} === {link('c')}")
    tab.evaluate(f"{VIDEO}.focus()")
    tab.press(" ")
    expect_to_play(tab, "c")


@test
def fits_a_narrow_screen_and_a_tap_shows_the_player(tab: Tab, site: Deployment) -> None:
    tab.resize(320, 568)
    last = "z" * 120
    open_with(tab, site, *(f"camera-{number:02}" for number in range(20)), last)
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    assert tab.evaluate(overflow) == 0
    tab.click(link(last))
    box = f"{VIDEO}.getBoundingClientRect()"
    tab.wait_for(f"{box}.top >= 0 && {box}.bottom <= innerHeight && {box}.width > 250")
    expect_to_play(tab, last)
    assert tab.evaluate(overflow) == 0
    assert tab.evaluate(f"document.activeElement === {VIDEO}")


def name_of(function: Test) -> str:
    return "Page." + function.__name__.title().replace("_", "")


def is_chosen(name: str) -> bool:
    wanted, _, unwanted = os.environ.get("GTEST_FILTER", "*").partition("-")

    def matches(patterns: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns.split(":"))

    return matches(wanted or "*") and not matches(unwanted)


def run(function: Test, browser: Browser, site: Deployment) -> bool:
    started = time.monotonic()
    failure = ""
    try:
        with contextlib.closing(site), contextlib.closing(Tab(browser)) as tab:
            function(tab, site)
            assert tab.complaints == [], tab.complaints
            if folder := os.environ.get("ROCKET_TEST_SCREENSHOTS"):
                Path(folder, f"{name_of(function)}.png").write_bytes(tab.screenshot())
    except Exception:
        failure = traceback.format_exc()
    took_ms = round((time.monotonic() - started) * 1000)
    verdict = "[  FAILED  ]" if failure else "[       OK ]"
    # In one write, since other threads report too.
    print(f"{failure}{verdict} {name_of(function)} ({took_ms} ms)\n", end="", flush=True)
    return not failure


def run_all(tests: Iterator[Test], chromium: str, hls_js: Path) -> list[bool]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Browser(chromium, Path(scratch))) as browser,
    ):
        return [
            run(each, browser, Deployment(sys.argv[1], hls_js, Path(tempfile.mkdtemp(dir=scratch))))
            for each in tests
        ]


def main() -> int:
    chosen = [function for function in TESTS if is_chosen(name_of(function))]
    chromium, hls_js = find_chromium(), os.environ.get("ROCKET_TEST_HLS_JS")
    if not (chosen and chromium and hls_js and shutil.which("ffmpeg")):
        for function in chosen:
            print("This takes chromium, ffmpeg and ROCKET_TEST_HLS_JS, which tools/dev provides.")
            print(f"[  SKIPPED ] {name_of(function)} (0 ms)")
        return 0
    remaining = iter(chosen)
    with ThreadPoolExecutor(BROWSERS) as pool:
        runs = [pool.submit(run_all, remaining, chromium, Path(hls_js)) for _ in range(BROWSERS)]
    return 0 if all(all(each.result()) for each in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
