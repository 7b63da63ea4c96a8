"""Prometheus, from Debian's package."""

import json
import ssl
import urllib.parse
import urllib.request

from support.servers.fetch import debian_program
from support.servers.process import HOST, Server, free_port
from support.servers.tls import issue_certificates


class Prometheus(Server):
    """It scrapes what `set_targets` lists, every `interval_s`. With `tls`, clients must trust `ca_file`."""

    def __init__(self, interval_s: int = 1, tls: bool = False) -> None:
        self._program = debian_program("prometheus", "prometheus")
        super().__init__()
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.ca_file, server_file = issue_certificates(self.folder)
        web = {"tls_server_config": {"cert_file": str(server_file), "key_file": str(server_file)}} if tls else {}
        job = {"job_name": "pods", "file_sd_configs": [{"files": ["targets.json"], "refresh_interval": "1s"}]}
        config = {"global": {"scrape_interval": f"{interval_s}s"}, "scrape_configs": [job]}
        (self.folder / "web.yaml").write_text(json.dumps(web))
        (self.folder / "prometheus.yaml").write_text(json.dumps(config))
        self.set_targets({})

    def start(self) -> None:
        self.spawn(
            "prometheus",
            self._program,
            "--config.file=prometheus.yaml",
            "--web.config.file=web.yaml",
            f"--web.listen-address={HOST}:{self.port}",
            "--storage.tsdb.path=data",
            "--scrape.discovery-reload-interval=250ms",
        ).wait_for_output("Server is ready to receive web requests")

    def set_targets(self, labels_by_address: dict[str, dict[str, str]]) -> None:
        """Replaces the targets, as in `{"127.0.0.1:8000": {"namespace": "prod", "pod": "vllm-0"}}`."""
        groups = [{"targets": [address], "labels": labels} for address, labels in labels_by_address.items()]
        (written := self.folder / "targets.new").write_text(json.dumps(groups))
        written.replace(self.folder / "targets.json")

    def values(self, query: str) -> list[float]:
        url = f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with urllib.request.urlopen(url, timeout=60, context=ssl.create_default_context(cafile=self.ca_file)) as reply:
            return [float(each["value"][1]) for each in json.load(reply)["data"]["result"]]
