"""The server's side of TLS."""

from __future__ import annotations

import ssl

from gymwire_server.config_files import SettingsError, read_text
from gymwire_server.worker_settings import WorkerSettings


def server_context(settings: WorkerSettings) -> ssl.SSLContext | None:
    """None without TLS. Raises `SettingsError` if the files cannot be used."""
    if settings.tls_cert is None or settings.tls_key is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca is not None:
            context.load_verify_locations(cadata=read_text(settings.tls_client_ca))
            context.verify_mode = ssl.CERT_REQUIRED
    except SettingsError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise SettingsError(
            f"the TLS files must be PEM, with a key that matches the certificate: {error}"
        ) from None
    return context
