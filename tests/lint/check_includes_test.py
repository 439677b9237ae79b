"""The include check of `tools/dev lint`, on small trees that each break one rule."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "tools/dev.d/check_includes.py"

GOOD_TREE = {
    "include/rocketnet/worker.h": "#include <vector>",
    "include/nessie/client.h": '#include "rocketnet/worker.h"',
    "src/base/queue.h": '#include "rocketnet/worker.h"',
    "src/wire/frame.h": '#include "base/queue.h"',
    "src/memory/memory.h": '#include "wire/frame.h"',
    "src/core/link.h": '#include "memory/memory.h"',
    "src/server/thread.h": '#include "core/link.h"',
    "nessie/client/engine.h": '#include "server/thread.h"',
    "nessie/server/node.h": '#include "client/engine.h"',
    "rocketbufs/streams/sender.h": '#include "server/thread.h"',
    "rocketbufs/streams/hls/edge.h": '#include "streams/sender.h"',
}


class CheckIncludes(unittest.TestCase):
    def check(self, more: dict[str, str]) -> tuple[int, str]:
        with tempfile.TemporaryDirectory() as root:
            for name, text in (GOOD_TREE | more).items():
                file = Path(root, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text + "\n", encoding="utf-8")
            done = subprocess.run(
                [sys.executable, "-B", SCRIPT, root], capture_output=True, text=True, check=False
            )
        return done.returncode, done.stdout + done.stderr

    def expect_violation(self, file: str, text: str, complaint: str) -> None:
        status, output = self.check({file: text})
        self.assertEqual(status, 1)
        self.assertRegex(output, f"{file}:.*{complaint}")

    def test_accepts_includes_of_the_same_and_earlier_rows(self) -> None:
        self.assertEqual(self.check({}), (0, ""))

    def test_refuses_a_later_row(self) -> None:
        self.expect_violation("src/base/a.cc", '#include "core/link.h"', "later layer")
        self.expect_violation("nessie/client/a.cc", '#include "server/node.h"', "later layer")

    def test_refuses_another_product_however_it_is_spelled(self) -> None:
        for name in ('"nessie/client.h"', "<nessie/client.h>", '"../../nessie/client/engine.h"'):
            self.expect_violation("rocketbufs/core/a.cc", f"#include {name}", "may not use nessie")

    def test_refuses_a_product_in_the_shared_code(self) -> None:
        self.expect_violation("src/resp/a.cc", '#include "nessie/client.h"', "may not use nessie")

    def test_refuses_a_private_header_in_a_public_one(self) -> None:
        self.expect_violation("include/nessie/a.h", '#include "base/queue.h"', "not public")

    def test_refuses_cycles_within_a_row(self) -> None:
        self.expect_violation("src/wire/a.cc", '#include "memory/memory.h"', "each other")
        self.expect_violation("src/wire/a.cc", '#include "core/link.h"', "each other")

    def test_refuses_a_cycle_with_a_subfolder(self) -> None:
        self.expect_violation("rocketbufs/streams/a.cc", '#include "hls/edge.h"', "each other")

    def test_refuses_a_folder_that_has_no_row(self) -> None:
        self.expect_violation("nessie/misc/a.cc", "", "no layer")


if __name__ == "__main__":
    unittest.main()
