"""A throwaway certificate authority, and a certificate from it for loopback."""

from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from support.servers.process import HOST


def issue_certificates(folder: Path) -> tuple[Path, Path]:
    """Write the file that clients trust and the file with the server's key and chain, and return both."""
    ca_file, server_file = folder / "ca.pem", folder / "server.pem"
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    leaf = authority.issue_cert(HOST, "localhost")
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), password=None)
    # Kafka reads keys only as PKCS #8.
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    server_file.write_bytes(pem + leaf.cert_chain_pems[0].bytes())
    return ca_file, server_file
