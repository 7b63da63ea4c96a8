"""Apache Kafka from Apache's own jars: one KRaft node."""

import json
import re
import shutil
import subprocess
import time
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from support.servers.fetch import conda_program, fetched, run
from support.servers.process import HOST, Server, free_port
from support.servers.tls import issue_certificates

VERSION = "4.4.0"
OLDEST_JAVA = 17
CLUSTER_ID = "c2V0cG9pbnQtdGVzdGluZw"

JVM_OPTIONS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
]

SINGLE_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "inter.broker.listener.name": "PLAINTEXT",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
}


class Kafka(Server):
    """`settings` are broker properties. `fast_start=False` keeps the optimising compiler, for benchmarks."""

    def __init__(
        self, port: int | None = None, settings: Mapping[str, object] | None = None, fast_start: bool = True
    ) -> None:
        compiler = ["-XX:TieredStopAtLevel=1"] if fast_start else []
        self._java = [java(), *JVM_OPTIONS, *compiler, "-cp", jars() / "*"]
        super().__init__()
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self._listeners = {"PLAINTEXT": self.address, "CONTROLLER": f"{HOST}:{free_port()}"}
        self._settings = dict(settings or {})
        self._format_options: list[str] = []

    def start(self) -> None:
        properties = self.folder / "server.properties"
        if not properties.exists():
            properties.write_text("".join(f"{name}={value}\n" for name, value in self._properties().items()))
            storage = ["kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID, "--config", properties]
            run(*self._java, *storage, *self._format_options)
        self.spawn("kafka", *self._java, "kafka.Kafka", properties).wait_for_output("Kafka Server started")

    def _properties(self) -> dict[str, object]:
        listeners = ",".join(f"{name}://{address}" for name, address in self._listeners.items())
        return {
            **SINGLE_NODE,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{self._listeners['CONTROLLER']}",
            "log.dirs": self.folder / "data",
            **self._settings,
        }


class SecureKafka(Kafka):
    """`address` takes SASL over TLS only: SCRAM for `username`, and an unsigned JWT for any other user.

    Those others need ACLs. `plain_address` is the same broker with no TLS, no SASL and no ACLs.
    """

    mechanism = "SCRAM-SHA-512"
    username = "setpoint"
    password = "kafka-test-password"

    def __init__(self) -> None:
        super().__init__()
        self.ca_file, server_file = issue_certificates(self.folder)
        self.plain_address = self.address
        self.port = free_port()
        self.address = self._listeners["SECURE"] = f"{HOST}:{self.port}"
        self._format_options = ["--add-scram", f"{self.mechanism}=[name={self.username},password={self.password}]"]
        self._settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": server_file,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{self.username}",
            "sasl.enabled.mechanisms": f"{self.mechanism},OAUTHBEARER",
            "listener.name.secure.oauthbearer.connections.max.reauth.ms": 3_600_000,  # So that tokens expire.
            "listener.name.secure.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
                ' unsecuredLoginStringClaim_sub="broker";'
            ),
            f"listener.name.secure.{self.mechanism.lower()}.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
        }

    @staticmethod
    def token(user: str, lifetime_s: float = 3600) -> str:
        parts = {"alg": "none"}, {"sub": user, "iat": time.time() - 1, "exp": time.time() + lifetime_s}
        return "".join(f"{urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip('=')}." for part in parts)


@cache
def java() -> Path:
    if found := shutil.which("java"):
        banner = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', banner)
        if version and int(version[1]) >= OLDEST_JAVA:
            return Path(found)
    return conda_program("java", f"openjdk>={OLDEST_JAVA}")


def jars() -> Path:
    def download(folder: Path) -> None:
        if found := shutil.which("mvn"):
            maven = [found]
        else:
            mvn = conda_program("mvn", "maven")
            maven = ["micromamba", "run", "--prefix", mvn.parents[1].resolve(), mvn]
        pom = Path(__file__).with_name("pom.xml")
        options = [f"-Dkafka.version={VERSION}", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        run(*maven, "--quiet", "--batch-mode", "--file", pom, "dependency:copy-dependencies", *options)

    return fetched(f"kafka-{VERSION}", download)
