"""Kafka's clients with passwords, with rights and with TLS."""

import contextlib
import secrets
import tempfile
import unittest
from collections.abc import Iterator

from clients import ClientError, Record
from fixtures import BUILD, clients, new_lab, run
from runner.lab import Word
from runner.log_servers import HERE, Rbmq

SECRET = secrets.token_hex(16)
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
VALUE = secrets.token_hex(100_000)  # Many of TLS's records.


@contextlib.contextmanager
def broker(has_secret: bool, has_tls: bool) -> Iterator[dict[str, str]]:
    """Gives the settings of its clients, but for their password."""
    protocol = "SASL_" * has_secret + ("SSL" if has_tls else "PLAINTEXT")
    with new_lab(protocol.lower()) as lab:
        flags: list[Word] = []
        settings = {"security.protocol": protocol}
        if has_secret:
            flags += ["--secret-file", lab.here.write("secret", SECRET)]
        if has_tls:
            certificate, key = lab.certificate()
            flags += ["--tls-cert", certificate, "--tls-key", key]
            settings["ssl.ca.location"] = str(certificate)
        servers = Rbmq(lab, [HERE], *flags, kafka_scheme="tls://" * has_tls)
        servers.start()
        yield settings | {"bootstrap.servers": servers.bootstrap}


def rocketnet(secret: str, *words: str) -> str:
    with tempfile.NamedTemporaryFile("w") as file:
        print(secret, file=file, flush=True)
        return run(BUILD / "bin" / "rocketnet", *words, "--secret-file", file.name).strip()


def login(mechanism: str, secret: str = SECRET) -> dict[str, str]:
    """`secret` is the root or a credential."""
    return {
        "sasl.mechanism": mechanism,
        "sasl.username": rocketnet(secret, "password", "--user"),
        "sasl.password": rocketnet(secret, "password"),
    }


class Access(unittest.TestCase):
    def check_round_trip(self, settings: dict[str, str], topic: str) -> None:
        writers = clients().libraries
        for offset, writer in enumerate(writers):
            results = writer.produce(settings, topic, [Record(value=VALUE)])
            self.assertEqual(results, [(0, offset)], writer.name)
        for reader in clients().readers:
            read = reader.consume(settings, topic, 0, 0, len(writers))
            self.assertEqual([each.value == VALUE for each in read], [True] * 3, reader.name)

    def test_each_mechanism_admits_the_password_and_not_the_secret(self) -> None:
        with broker(has_secret=True, has_tls=False) as settings:
            for mechanism in MECHANISMS:
                with self.subTest(mechanism):
                    self.check_round_trip(settings | login(mechanism), mechanism)
                    wrong = settings | login(mechanism) | {"sasl.password": SECRET}
                    for client in clients().libraries:
                        with self.assertRaisesRegex(ClientError, "(?i)authentication"):
                            [result] = client.produce(wrong, mechanism, [Record(value="refused")])
                            raise ClientError(str(result))  # Java reports it for each record.

    def test_a_credential_reaches_its_own_topics_and_no_other(self) -> None:
        # confluent-kafka looks its group up even if it only reads partitions that it was assigned.
        rights = ["--allow", "all:a.*", "--allow", "write:unused"]
        tenant = rocketnet(SECRET, "grant", "--name", "tenant", *rights)
        with broker(has_secret=True, has_tls=False) as settings:
            self.check_round_trip(settings | login("PLAIN"), "b.topic")
            limited = settings | login("SCRAM-SHA-256", tenant)
            self.check_round_trip(limited, "a.topic")
            for client in clients().libraries:
                with self.subTest(client.name):
                    with self.assertRaisesRegex(ClientError, "(?i)authorization"):
                        [result] = client.produce(limited, "b.topic", [Record(value="refused")])
                        raise ClientError(str(result))
                    if client.name == "confluent-kafka":
                        continue  # It goes on waiting for an assigned partition, with no error.
                    with self.assertRaisesRegex(ClientError, "(?i)authorization"):
                        client.consume(limited, "b.topic", 0, 0, 1)

    def test_tls(self) -> None:
        with broker(has_secret=False, has_tls=True) as settings:
            self.check_round_trip(settings, "tls")

    def test_tls_with_a_secret(self) -> None:
        with broker(has_secret=True, has_tls=True) as settings:
            self.check_round_trip(settings | login("SCRAM-SHA-512"), "both")
