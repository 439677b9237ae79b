"""Requests to the servers that a trial has started."""

import contextlib
import http.client

from runner.lab import TrialError

PATIENCE_S = 60


def fetch(url: str, body: bytes | None = None) -> bytes:
    """A GET, or with a `body` a POST, and never through a proxy. Any failure is the trial's."""
    host, _, path = url.removeprefix("http://").partition("/")
    try:
        with contextlib.closing(http.client.HTTPConnection(host, timeout=PATIENCE_S)) as link:
            link.request("GET" if body is None else "POST", f"/{path}", body)
            reply = link.getresponse()
            if reply.status != http.HTTPStatus.OK:
                raise TrialError(f"{url}: {reply.status} {reply.reason}")
            return reply.read()
    except (OSError, http.client.HTTPException) as error:
        raise TrialError(f"{url}: {error}") from error
