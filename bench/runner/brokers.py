"""Starts RBMQ's broker, or a peer's, on the lab's server."""

from dataclasses import dataclass

from runner.lab import LOOPBACK, Host, Lab, Process, UnavailableError, Word

# The script on the PATH would change to the system's user and folders.
RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"
RABBITMQ_PATIENCE_S = 180
USER = "bench"  # As in bench/common/secret.h.


@dataclass(frozen=True)
class Broker:
    process: Process
    addresses: list[str]


def start_rbmq(lab: Lab, transports: list[str], *flags: Word) -> Broker:
    addresses = [lab.server.address(transport) for transport in transports]
    listens = [word for address in addresses for word in ("--listen", address)]
    process = lab.server.start(lab.command("rbmq"), "broker", *listens, *flags)
    process.await_log(addresses[-1])
    return Broker(process, addresses)


def start_rabbitmq(lab: Lab) -> Broker:
    """It keeps all its files in the scratch folder, and Erlang's own ports on loopback."""
    host = lab.server
    if not host.has(RABBITMQ):
        raise UnavailableError(
            f"RabbitMQ is not installed on {host.name}; install rabbitmq-server there, or give "
            "--without RabbitMQ"
        )
    names_port, port = host.free_port(), host.free_port()
    # Erlang would otherwise start this as a daemon, which outlives the run.
    host.start("epmd", "-address", LOOPBACK, "-port", names_port).await_port(names_port)
    config = [
        f"listeners.tcp.1 = {host.ip}:{port}",
        f"distribution.listener.interface = {LOOPBACK}",
        f"default_user = {USER}",
        f"default_pass = {host.password}",
        "tcp_listen_options.nodelay = true",
        "log.console = true",
        "log.file = false",
    ]
    env = {
        "HOME": host.scratch,
        "ERL_EPMD_PORT": str(names_port),
        "RABBITMQ_NODENAME": "bench@localhost",
        "RABBITMQ_DIST_PORT": str(host.free_port()),
        "RABBITMQ_CONFIG_FILE": host.write("rabbitmq.conf", "\n".join(config) + "\n"),
        "RABBITMQ_CONF_ENV_FILE": host.write("rabbitmq-env.conf", ""),
        "RABBITMQ_ENABLED_PLUGINS_FILE": host.write("plugins", "[].\n"),
        "RABBITMQ_MNESIA_BASE": host.scratch,
        "RABBITMQ_LOG_BASE": host.scratch,
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false",
    }
    process = host.start(RABBITMQ, env=env)
    process.await_log("Server startup complete", RABBITMQ_PATIENCE_S)
    return Broker(process, [f"tcp://{host.ip}:{port}"])


def start_redis(lab: Lab, host: Host, port: int, *flags: Word, password: str = "") -> Process:
    """It asks for `password`, or else the run's, and gives the same to a master."""
    password = password or host.password
    config = host.write(f"redis-{port}.conf", f"requirepass {password}\nmasterauth {password}\n")
    place: list[Word] = ["--bind", host.ip, "--port", port, "--save", "", "--appendonly", "no"]
    return host.start(lab.peer("redis-server"), config, *place, *flags)


def start_memcached(lab: Lab, *flags: Word) -> Broker:
    host, port = lab.server, lab.server.free_port()
    users = host.write(f"memcached-{port}.users", f"{USER}:{host.password}\n")
    # Only root heeds -u, and no other user could read the file.
    place: list[Word] = ["-l", host.ip, "-p", port, "-Y", users, "-u", "root"]
    process = host.start(lab.peer("memcached"), *place, *flags)
    process.await_port(port)
    return Broker(process, [f"memcached://{host.ip}:{port}"])


def start_peer(lab: Lab, system: str) -> Broker:
    """ "nats", "redis" or "rabbitmq". The last is slow to start, so one serves the whole run."""
    if system == "rabbitmq":
        return lab.keep(system, start_rabbitmq)
    host, port = lab.server, lab.server.free_port()
    if system == "nats":
        config = host.write(f"nats-{port}.conf", f'authorization {{ token: "{host.password}" }}\n')
        flags: list[Word] = ["--config", config, "--addr", host.ip, "--port", port]
        process = host.start(lab.peer("nats-server"), *flags)
        process.await_log("Server is ready")
    else:
        limit = ("--client-output-buffer-limit", "pubsub 0 0 0")
        process = start_redis(lab, host, port, *limit)
        process.await_log("Ready to accept connections")
    return Broker(process, [f"tcp://{host.ip}:{port}"])
