"""All that can be set. A field is a key of the config file and, in capitals after `SETPOINT_`, a variable."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from setpoint_adapters.metric_formats.built_in import candidate_mappings
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.settings import PrometheusSettings, Route, ScrapeSettings, check_sections
from setpoint_adapters.secret import Secret
from setpoint_schemas.signing import MIN_KEY_BYTES
from setpoint_schemas.topics import DEFAULT_PARTITIONS
from setpoint_schemas.values import Name, Period, doc

_ADDRESS = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")


class Settings(Struct, frozen=True, kw_only=True):
    prefix: Annotated[Name, doc("Starts the name of every topic, consumer group and Redis key.")] = "setpoint"
    partitions: Annotated[int, Meta(ge=1, le=1024), doc("How many a new topic gets.")] = DEFAULT_PARTITIONS
    replication: Annotated[
        Annotated[int, Meta(ge=1, le=16)] | None, doc("The replication factor of a new topic. Unset: up to 3.")
    ] = None
    session_timeout: Annotated[Period, doc("How long a silent worker or actuator keeps its partitions.")] = 10.0

    state: Annotated[
        Annotated[str, Meta(min_length=1)] | None, doc("The folder of `setpoint run`, in place of Kafka and Redis.")
    ] = None
    state_max_mb: Annotated[int, Meta(ge=8, le=1 << 20), doc("Above this size, its oldest events are removed.")] = 512

    kafka: Annotated[str, doc("Brokers, as `HOST:PORT`, with commas between them.")] = "localhost:9092"
    kafka_tls: Annotated[bool, doc("Use TLS. A CA or a certificate turns it on too.")] = False
    kafka_ca_file: Annotated[str | None, doc("The authorities to trust, as PEM. Unset: the system's.")] = None
    kafka_cert_file: Annotated[str | None, doc("A client certificate, as PEM.")] = None
    kafka_key_file: Annotated[str | None, doc("Its key, unless that is in the same file.")] = None
    kafka_sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
        doc("Used when there is a user name. Each of the three sources of tokens below implies `OAUTHBEARER`."),
    ] = "SCRAM-SHA-512"
    kafka_username: Annotated[str | None, doc("Turns SASL on.")] = None
    kafka_password: Annotated[Secret | None, doc("For SASL.")] = None
    kafka_token_file: Annotated[str | None, doc("A bearer token, which is read again for each connection.")] = None
    kafka_token_url: Annotated[
        str | None, doc("An OAuth token endpoint. The user name and password are the client's id and secret.")
    ] = None
    kafka_token_scope: Annotated[str | None, doc("The scope to ask that endpoint for.")] = None
    kafka_aws_region: Annotated[str | None, doc("Sign in to Amazon MSK with IAM. It needs the `msk` extra.")] = None

    redis: Annotated[Secret, doc("`redis://HOST:PORT/DB`, `rediss://` for TLS, or `HOST:PORT`.")] = Secret(
        "redis://localhost:6379"
    )
    redis_cluster: Annotated[bool, doc("The address is that of one node of a Redis Cluster.")] = False
    redis_sentinels: Annotated[
        str | None, doc("Sentinels, as `HOST:PORT` with commas between. They replace the host and port of `redis`.")
    ] = None
    redis_sentinel_name: Annotated[str, doc("The name under which they know the primary.")] = "mymaster"
    redis_sentinel_password: Annotated[Secret | None, doc("Their own password, if they have one.")] = None
    redis_ca_file: Annotated[str | None, doc("The authorities to trust, as PEM. Unset: the system's.")] = None
    redis_cert_file: Annotated[str | None, doc("A client certificate, as PEM.")] = None
    redis_key_file: Annotated[str | None, doc("Its key, unless that is in the same file.")] = None
    redis_username: Annotated[str | None, doc("An ACL user.")] = None
    redis_password: Annotated[Secret | None, doc("Unless the address holds it.")] = None

    signing_key: Annotated[Secret | None, doc("Signs what is sent. Every event but `metric` then needs it.")] = None
    accepted_key: Annotated[Secret | None, doc("A second key that is accepted, while keys are rotated.")] = None
    http_token: Annotated[Secret | None, doc("The dashboard and its API then need it. Probes stay open.")] = None

    mappings: Annotated[
        dict[Name, MetricMapping], doc("Which of a server's metrics to read, by a name of your own.")
    ] = {}
    scrape: Annotated[ScrapeSettings, doc("For `setpoint scrape`.")] = ScrapeSettings()
    prometheus: Annotated[PrometheusSettings, doc("A server that the scraper queries.")] = PrometheusSettings()
    ingest: Annotated[tuple[Route, ...], doc("Foreign topics that workers translate into events.")] = ()

    def __post_init__(self) -> None:
        check_sections(self.mappings, self.scrape, self.ingest)
        self._check_kafka()
        self._check_redis()
        if self.http_token and not re.fullmatch(r"[!-~]{1,1000}", self.http_token.reveal()):
            raise ValueError("http_token: expected printable ASCII with no spaces; try `openssl rand -hex 32`")
        if self.accepted_key and not self.signing_key:
            raise ValueError("accepted_key: it needs a signing_key")
        for name, key in (("signing_key", self.signing_key), ("accepted_key", self.accepted_key)):
            if key and len(key.reveal().encode()) < MIN_KEY_BYTES:
                raise ValueError(f"{name}: it needs {MIN_KEY_BYTES} bytes or more; try `openssl rand -hex 32`")

    @property
    def brokers(self) -> list[str]:
        return self.kafka.replace(",", " ").split()

    @property
    def sentinels(self) -> list[tuple[str, int]]:
        return _addresses(self.redis_sentinels or "", default_port=26379) or []

    @property
    def redis_url(self) -> str:
        """The URL to connect to. It may hold a password, so messages show `redis_address` instead."""
        written = self.redis.reveal().strip()
        return written if "://" in written else f"redis://{written}"

    @property
    def redis_address(self) -> str:
        return urlsplit(self.redis_url).netloc.rpartition("@")[2]

    @property
    def signing_keys(self) -> list[bytes]:
        """The keys for events. The first signs, and any of them verifies. Empty when nothing is signed."""
        return [key.reveal().encode() for key in (self.signing_key, self.accepted_key) if key]

    def mappings_for(self, name: str | None) -> list[MetricMapping]:
        """The mappings that a scraped source may follow, given the one that it names. Raises `Refused`."""
        return candidate_mappings(name or self.scrape.mapping, self.mappings)

    def _check_kafka(self) -> None:
        if not _addresses(self.kafka, default_port=9092):
            raise ValueError("kafka: expected HOST:PORT, or several with commas between them, and no scheme")
        if bool(self.kafka_username) != bool(self.kafka_password):
            raise ValueError("SASL needs both kafka_username and kafka_password")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("kafka_key_file: it needs a kafka_cert_file")
        self._check_kafka_token()

    def _check_kafka_token(self) -> None:
        sources = sum(map(bool, (self.kafka_token_file, self.kafka_token_url, self.kafka_aws_region)))
        if sources > 1 or (not sources and self.kafka_sasl_mechanism == "OAUTHBEARER"):
            raise ValueError("OAUTHBEARER needs exactly one of kafka_token_file, kafka_token_url and kafka_aws_region")
        if sources and bool(self.kafka_username) != bool(self.kafka_token_url):
            raise ValueError("kafka_token_url needs kafka_username and kafka_password, and other tokens take neither")
        if self.kafka_token_url and not self.kafka_token_url.lower().startswith(("https://", "http://")):
            raise ValueError("kafka_token_url: expected a URL that starts with https://")

    def _check_redis(self) -> None:
        try:
            url = urlsplit(self.redis_url)
            valid = url.scheme in {"redis", "rediss"} and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid or url.query or url.fragment or not re.fullmatch(r"/?[0-9]{0,5}", url.path):
            raise ValueError(
                "redis: expected redis://HOST:PORT/DB, rediss://HOST:PORT/DB or HOST:PORT;"
                " a password with special characters goes in redis_password"
            )
        if (self.redis_ca_file or self.redis_cert_file) and url.scheme != "rediss":
            raise ValueError("redis: with redis_ca_file or redis_cert_file, the address must start with rediss://")
        if self.redis_key_file and not self.redis_cert_file:
            raise ValueError("redis_key_file: it needs a redis_cert_file")
        if self.redis_cluster and url.path.strip("/0"):
            raise ValueError("redis: a cluster has only database 0")
        if self.redis_sentinels and not self.sentinels:
            raise ValueError("redis_sentinels: expected HOST:PORT, or several with commas between them, and no scheme")
        if self.redis_sentinels and self.redis_cluster:
            raise ValueError("redis_sentinels: a cluster has no Sentinels; set this or redis_cluster, not both")


def _addresses(written: str, default_port: int) -> list[tuple[str, int]] | None:
    """The hosts and ports in a list with commas or spaces between them, or None if any of them is wrong."""
    matches = [_ADDRESS.fullmatch(each) for each in written.replace(",", " ").split()]
    found = [(match["host"].strip("[]"), int(match["port"] or default_port)) for match in matches if match]
    return found if len(found) == len(matches) and all(0 < port < 65_536 for _, port in found) else None
