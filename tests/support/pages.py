"""Reads what a process serves on loopback."""

import json
import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def page(address, path):
    """None unless it answers with success."""
    try:
        with urllib.request.urlopen(f"http://{address}{path}", timeout=30) as answer:
            return answer.read().decode()
    except OSError:
        return None


def document(address, path):
    return json.loads(page(address, path) or "null")


def samples(address):
    families = text_string_to_metric_families(page(address, "/metrics") or "")
    return [sample for family in families for sample in family.samples]
