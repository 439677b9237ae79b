"""A broker whose file system really fills up."""

import random
import shutil
import time
import unittest
from pathlib import Path

from clients import Record
from fixtures import clients, new_lab
from runner.lab import TrialError
from runner.log_servers import Place, Rbmq, await_value

MIB = 1 << 20


class FullDisk(unittest.TestCase):
    def test_producers_are_refused_and_consumers_go_on_until_there_is_room(self) -> None:
        with new_lab("full-disk") as lab:
            # Only the broker sees this mount, which therefore ends with it.
            script = 'mkdir -p "$0" && mount -t tmpfs -o size=256m tmpfs "$0" && exec "$@"'
            folder = lab.scratch / "broker0"
            via = ("unshare", "--mount", "sh", "-c", script, folder)
            try:
                lab.start(*via, "true").output()
            except TrialError as error:
                self.skipTest(f"a tmpfs cannot be mounted: {error}")
            servers = Rbmq(lab, [Place(via=via)])
            servers.start()
            servers.create_topic("full")
            ballast = Path(f"/proc/{servers.brokers[0].pid}/root{folder}/ballast")
            ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).free - 8 * MIB))
            self.fill_and_recover(servers, ballast)

    def fill_and_recover(self, servers: Rbmq, ballast: Path) -> None:
        confluent, native, dice = clients().confluent, clients().native, random.Random(1)
        kafka, own = {"bootstrap.servers": servers.bootstrap}, {"address": servers.addresses[0]}
        acknowledged: dict[int, str] = {}

        def produce() -> str:
            """Returns the error, if there is one."""
            value = dice.randbytes(MIB // 4).hex()
            [result] = confluent.produce(kafka | {"retries": "0"}, "full", [Record(value=value)])
            if isinstance(result, str):
                return result
            acknowledged[result[1]] = value
            return ""

        def check_reading() -> None:
            count = max(acknowledged) + 1
            for reader, settings in ((confluent, kafka), (native, own)):
                read = {r.offset: r.value for r in reader.consume(settings, "full", 0, 0, count)}
                wrong = [
                    offset for offset, value in acknowledged.items() if read.get(offset) != value
                ]
                self.assertEqual(wrong, [], reader.name)

        # The broker frees some room by itself, so the first refusals need not last.
        errors: list[str] = []
        while len(errors) < 10 or not all(errors[-10:]):
            self.assertLess(len(errors), 1000, "producers are not refused for good")
            errors.append(produce())
            time.sleep(0.1 if errors[-1] else 0)
        self.assertEqual(set(errors), {"", "KAFKA_STORAGE_ERROR"})
        check_reading()

        ballast.unlink()
        await_value(lambda: not produce(), "producing to resume")
        [result] = native.produce(own, "full", [Record(value="last")])
        self.assertEqual(result, (0, max(acknowledged) + 1))
        acknowledged[max(acknowledged) + 1] = "last"
        check_reading()
