"""An ingest node, an edge and encoders, as real processes on loopback."""

import http.client
import re
import subprocess
import time
from pathlib import Path

from chromium import TIMEOUT_S

# As little as will play, since the browser decodes it.
PICTURE = ["-f", "lavfi", "-i", "testsrc2=size=160x90:rate=5"]
SOUND = ["-f", "lavfi", "-i", "anullsrc=channel_layout=mono"]
H264 = ["-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-pix_fmt", "yuv420p"]
FFMPEG = ["ffmpeg", "-nostdin", "-loglevel", "error"]
CLIP_SECONDS = 60


def make_clip(*options: str, seconds: int = 10) -> bytes:
    """One segment of MPEG-TS."""
    command = [*FFMPEG, *options, "-t", str(seconds), "-f", "mpegts", "-"]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT_S).stdout


def kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


class Deployment:
    """A server that is started again gets the ports that it had."""

    def __init__(self, rocketstreams: str, hls_js: Path, folder: Path) -> None:
        self.rocketstreams = rocketstreams
        self.hls_js = hls_js
        self.folder = folder
        self._processes: list[subprocess.Popen[bytes]] = []
        self._feed = "tcp://127.0.0.1:0"
        self._uploads = "127.0.0.1:0"
        self._viewers = "127.0.0.1:0"

    def close(self) -> None:
        for process in self._processes:
            kill(process)

    @property
    def url(self) -> str:
        return f"http://{self._viewers}/"

    def start_ingest(self) -> subprocess.Popen[bytes]:
        flags = ["--http", self._uploads, "--listen", self._feed, "--keep-for", "10m"]
        process, self._uploads, log = self._serve("ingest", *flags)
        self._feed = re.findall(r"listening on (tcp://\S+)", log)[0]
        return process

    def start_edge(self, flags: list[str] | None = None) -> subprocess.Popen[bytes]:
        flags = ["--hls-js", str(self.hls_js)] if flags is None else flags
        process, self._viewers, _ = self._serve("edge", self._feed, "--http", self._viewers, *flags)
        return process

    def start_encoder(self, name: str) -> subprocess.Popen[bytes]:
        muxer = ["-f", "hls", "-hls_time", "1", "-method", "PUT", "-ignore_io_errors", "1"]
        target = f"http://{self._uploads}/{name}/index.m3u8"
        return self._start(*FFMPEG, "-re", *PICTURE, *H264, "-g", "5", "-t", "300", *muxer, target)[
            0
        ]

    def publish(self, name: str, clip: bytes, *, ended: bool = False) -> None:
        """A stream of one segment, which is long enough to count as live throughout a test."""
        playlist = (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:{CLIP_SECONDS}\n#EXTINF:{CLIP_SECONDS},\nclip.ts\n"
        ) + ("#EXT-X-ENDLIST\n" if ended else "")
        self.upload("PUT", f"/{name}/clip.ts", clip)
        self.upload("PUT", f"/{name}/index.m3u8", playlist.encode())

    def upload(self, method: str, path: str, body: bytes = b"") -> None:
        connection = http.client.HTTPConnection(self._uploads, timeout=TIMEOUT_S)
        connection.request(method, path, body)
        reply = connection.getresponse()
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.read()!r}"
        connection.close()

    def _start(self, *command: str) -> tuple[subprocess.Popen[bytes], Path]:
        path = self.folder / f"{len(self._processes)}.log"
        with path.open("wb") as log:
            # It ends with this program, however that ends.
            words = ["setpriv", "--pdeathsig", "KILL", *command]
            self._processes.append(subprocess.Popen(words, stdout=log, stderr=log))
        return self._processes[-1], path

    def _serve(self, *words: str) -> tuple[subprocess.Popen[bytes], str, str]:
        """Returns the process, its HTTP address and its log."""
        process, path = self._start(self.rocketstreams, *words, "--http-threads", "1")
        deadline = time.monotonic() + TIMEOUT_S
        while not (found := re.search(r"listening on http://(\S+)\n", log := path.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, path.read_text()
            time.sleep(0.02)
        return process, found[1], log
