"""Drives a headless Chromium by the DevTools protocol, over a pair of pipes."""

import base64
import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TIMEOUT_S = 60
Message = dict[str, Any]

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--mute-audio",
    "--no-first-run",
    # With these, it reaches nothing but loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
KEY_CODES = {"Tab": 9, "Enter": 13, " ": 32}


def find_chromium() -> str | None:
    return shutil.which("chromium-headless-shell") or shutil.which("chromium")


class Browser:
    def __init__(self, program: str, folder: Path) -> None:
        flags = [*FLAGS, f"--user-data-dir={folder / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # It does not start as root otherwise.
        self._log = folder / "chromium.log"
        with self._log.open("wb") as log:
            # It reads descriptor 3 and writes 4, and ends when they are closed.
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._unread = b""
        self._last_id = 0
        self.listeners: dict[str, Callable[[Message], None]] = {}  # By session.

    def close(self) -> None:
        # The group is ours for as long as its leader has not been waited for.
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def send(self, method: str, session: str = "", **params: Any) -> int:
        assert self._process.stdin
        self._last_id += 1
        message = {"id": self._last_id, "method": method, "params": params}
        if session:
            message["sessionId"] = session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        return self._last_id

    def call(self, method: str, session: str = "", **params: Any) -> Message:
        number = self.send(method, session, **params)
        while (message := self._receive()).get("id") != number:
            if "method" in message and (
                listener := self.listeners.get(message.get("sessionId", ""))
            ):
                listener(message)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return dict(message["result"])

    def _receive(self) -> Message:
        assert self._process.stdout
        pipe = self._process.stdout.fileno()
        while b"\0" not in self._unread:
            if not select.select([pipe], [], [], TIMEOUT_S)[0] or not (
                more := os.read(pipe, 65536)
            ):
                raise RuntimeError(f"Chromium does not answer:\n{self._log.read_text()}")
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        return dict(json.loads(text))


class Tab:
    """A page with a cache and a history of its own."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self._context = browser.call("Target.createBrowserContext")["browserContextId"]
        target = browser.call(
            "Target.createTarget", url="about:blank", browserContextId=self._context
        )["targetId"]
        self._session = browser.call("Target.attachToTarget", targetId=target, flatten=True)[
            "sessionId"
        ]
        self._stand_in = b""
        # Uncaught exceptions, and what the security policy has blocked.
        self.complaints: list[str] = []
        browser.listeners[self._session] = self._on_event
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1100, 700)

    def close(self) -> None:
        del self._browser.listeners[self._session]
        self._browser.call("Target.disposeBrowserContext", browserContextId=self._context)

    def call(self, method: str, **params: Any) -> Message:
        return self._browser.call(method, self._session, **params)

    def open(self, url: str) -> None:
        self.call("Page.navigate", url=url)

    def resize(self, width: int, height: int) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def stand_in_for(self, pattern: str, script: bytes) -> None:
        """Answers requests for such URLs within the browser, as a CDN would."""
        self._stand_in = script
        self.call("Fetch.enable", patterns=[{"urlPattern": pattern}])

    def evaluate(self, expression: str) -> Any:
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{expression}: {reply['result'].get('description')}")
        return reply["result"].get("value")

    def wait_for(self, condition: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S / 2
        while time.monotonic() < deadline:
            with contextlib.suppress(RuntimeError):  # The page may not be there yet.
                if self.evaluate(f"Boolean({condition})"):
                    return
            time.sleep(0.1)
        shown = self.evaluate("location.hash + '\\n' + document.body.innerText")
        raise AssertionError(f"never true: {condition}\nThe page shows: {shown}")

    def press(self, key: str) -> None:
        text = {"Tab": "", "Enter": "\r"}.get(key, key)
        common = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **common)
        self.call("Input.dispatchKeyEvent", type="keyUp", **common)

    def click(self, element: str) -> None:
        """Scrolls to what the expression gives, and clicks there with the mouse."""
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        for kind in ("mousePressed", "mouseReleased"):
            x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def _on_event(self, event: Message) -> None:
        params = event["params"]
        if event["method"] == "Runtime.exceptionThrown":
            self.complaints.append(json.dumps(params["exceptionDetails"]))
        elif event["method"] == "Log.entryAdded" and params["entry"]["source"] == "security":
            self.complaints.append(params["entry"]["text"])
        elif event["method"] == "Fetch.requestPaused":
            self._browser.send(
                "Fetch.fulfillRequest",
                self._session,
                requestId=params["requestId"],
                responseCode=200,
                responseHeaders=[
                    {"name": "Content-Type", "value": "text/javascript"},
                    {"name": "Access-Control-Allow-Origin", "value": "*"},
                ],
                body=base64.b64encode(self._stand_in).decode(),
            )
