"""TLS, and who can reach a server at all. Nothing here listens beyond loopback."""

import datetime
import os
import stat
from pathlib import Path

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import gymwire
from gymwire import Denied, Tls, Unavailable
from gymwire_server.front import server as front
from gymwire_server.front.listener import check_exposure, tls_credentials
from gymwire_server.settings import Settings, SettingsError
from tests.support.servers import ServerProcess


def certify(folder, name, issuer=None):
    """Writes NAME.pem and NAME.key. With no issuer it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signer_name = issuer or (key, subject)
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            signer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
        .add_extension(x509.KeyUsage(True, *[False] * 4, issuer is None, *[False] * 3), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(f"{name}.test")]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return key, subject


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    ours, theirs = certify(folder, "ca"), certify(folder, "other-ca")
    for name, issuer in [("server", ours), ("client", ours), ("stranger", theirs)]:
        certify(folder, name, issuer)
    return folder


def assert_serves(address, **options):
    with gymwire.connect(address, **options) as client:
        env = client.make("CartPole-v1")
        env.reset(seed=0)
        assert env.step(0)[1] == 1.0


def assert_shut_out(address, **options):
    with pytest.raises((Denied, Unavailable)):
        gymwire.connect(address, timeout=0.5, **options)


def test_tls_with_a_token(keys):
    files = {"tls_cert": keys / "server.pem", "tls_key": keys / "server.key"}
    with ServerProcess(workers=1, token="sesame", **files) as server:
        trusted = Tls(keys / "ca.pem", server_name="server.test")
        assert_serves(server.address, tls=trusted, token="sesame")
        with pytest.raises(Denied, match="token"):
            gymwire.connect(server.address, tls=trusted)
        for tls in (False, Tls(keys / "other-ca.pem", server_name="server.test"), Tls(keys / "ca.pem")):
            assert_shut_out(server.address, tls=tls, token="sesame")


def test_mutual_tls(keys):
    def identity(name):
        return Tls(keys / "ca.pem", keys / f"{name}.pem", keys / f"{name}.key", "server.test")

    files = {"tls_cert": keys / "server.pem", "tls_key": keys / "server.key"}
    with ServerProcess(workers=1, tls_client_ca=keys / "ca.pem", **files) as server:
        for tls in (False, identity("stranger"), Tls(keys / "ca.pem", server_name="server.test")):
            assert_shut_out(server.address, tls=tls)
        assert_serves(server.address, tls=identity("client"))


@pytest.mark.parametrize(
    ("key", "authority"), [("client.key", "ca.pem"), ("absent.key", "ca.pem"), ("server.key", "ca.key")]
)
def test_unusable_tls_files_stop_the_start(keys, key, authority):
    settings = Settings(tls_cert=keys / "server.pem", tls_key=keys / key, tls_client_ca=keys / authority)
    with pytest.raises(SettingsError):
        tls_credentials(settings)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "0", "192.0.2.1"])
def test_listening_beyond_loopback_needs_authentication_or_the_flag(host):
    for unprotected in ({}, {"tls_cert": "server.pem", "tls_key": "server.key"}):
        with pytest.raises(SettingsError, match="--insecure"):
            check_exposure(Settings(host=host, **unprotected))
    for way in (
        {"insecure": True},
        {"token": "t"},
        {"tenants": {"a": {"token": "t"}}},
        {"tls_client_ca": "c"},
    ):
        check_exposure(Settings(host=host, **way))


@pytest.mark.parametrize("host", [Settings().host, "127.0.0.2", "localhost", "::1", "unix:socket"])
def test_loopback_needs_neither(host):
    check_exposure(Settings(host=host))


def test_the_refusal_comes_before_any_port_is_opened(monkeypatch):
    monkeypatch.setattr(front.listener, "new_server", lambda *_: pytest.fail("it went on to listen"))
    with pytest.raises(SettingsError, match="--insecure"):
        front.run(Settings(host="0.0.0.0"), print)


def test_only_its_own_user_can_reach_an_embedded_server():
    before = os.umask(0)
    try:
        server = gymwire.serve(workers=1)
    finally:
        os.umask(before)
    with server:
        folder = Path(server.address.removeprefix("unix:")).parent
        assert (stat.S_IMODE(folder.stat().st_mode), folder.stat().st_uid) == (0o700, os.getuid())
        assert not psutil.Process(server.pid).net_connections("inet")
        assert_serves(server.address)
    assert not folder.exists()
