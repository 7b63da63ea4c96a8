"""A TLS client's context, from the files that the settings name."""

import ssl

from setpoint_schemas import Refused

TOO_STRICT = ssl.VERIFY_X509_STRICT  # Python 3.13 sets it, and it rejects many private authorities.


def tls_context(server: str, ca_file: str | None, cert_file: str | None, key_file: str | None) -> ssl.SSLContext:
    """A context that verifies the certificate and the host's name. `server` is the prefix of the settings' names."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Refused(f"{server}_ca_file: {ca_file}: {_cause(error, 'no PEM certificate in it')}") from None
    context.verify_flags &= ~TOO_STRICT
    if cert_file:
        try:
            context.load_cert_chain(cert_file, key_file, password="")  # With None, OpenSSL asks the terminal.
        except OSError as error:
            cause = _cause(error, "expected a PEM certificate and its key, without a passphrase")
            raise Refused(f"{server}_cert_file, {server}_key_file: {cause}") from None
    return context


def _cause(error: OSError, malformed: str) -> str | None:
    return malformed if isinstance(error, ssl.SSLError) else error.strerror
