import re
from pathlib import Path

import pytest

from gymwire_server.cli.serve import default_text
from gymwire_server.settings import Preset, Settings, SettingsError, Tenant, load_settings, parse_text
from tests.support.servers import ROOT

EXAMPLE = ROOT / "examples/gymwire.toml"
MANUAL = (ROOT / "docs/settings.md").read_text()


@pytest.fixture
def from_toml(tmp_path):
    def load(text, **saving):
        (path := tmp_path / "gymwire.toml").write_text(text, **saving)
        return load_settings(path, {}, {})

    return load


def test_flags_beat_variables_which_beat_the_file():
    variables = {"GYMWIRE_WORKERS": "5", "GYMWIRE_MAX_SLOTS": "6", "GYMWIRE_ALLOW_ENVS": "a, b"}
    settings = load_settings(EXAMPLE, variables, {"workers": "7"})
    assert (settings.workers, settings.max_slots, settings.step_timeout) == (7, 6, 30)
    assert (settings.allow_envs, settings.lease_seconds) == (["a", "b"], 60)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(from_toml, encoding, newline):
    assert from_toml(EXAMPLE.read_text(), encoding=encoding, newline=newline) == load_settings(
        EXAMPLE, {}, {}
    )


def test_paths_in_a_file_start_at_its_folder(from_toml, tmp_path):
    settings = from_toml('tls_cert = "tls/cert.pem"\ntls_key = "/keys/key.pem"')
    assert (settings.tls_cert, settings.tls_key) == (tmp_path / "tls/cert.pem", Path("/keys/key.pem"))


@pytest.mark.parametrize(("text", "size"), [("4096", 4096), ("2GB", 2 * 10**9), ("1.5 kib", 1536)])
def test_sizes(text, size):
    assert load_settings(None, {"GYMWIRE_MAX_JOURNAL_BYTES": text}, {}).max_journal_bytes == size


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("worker = 2", "did you mean 'workers'"),
        ("step-timeout = 2", "did you mean 'step_timeout'"),
        ("[tenants.a]\ntoken = 'hush'\nmax_slot = 1", "did you mean 'max_slots'"),
        ("[presets.a]\nid = 'b'\nworkers = 1", "before the first [table]"),
        ("workers = 0", "'workers' in"),
        ("workers = true", "not true or false"),
        ("step_timeout = nan", "finite"),
        ("max_journal_bytes = '1,000'", "512MiB"),
        ("max_journal_bytes = '5M'", "512MiB"),
        ("max_message_bytes = '2Gi'", "less than"),
        ("host = 'localhost:80'", "the port is its own setting"),
        ("token = hush", "line 1"),
        ("port =\u00a01", "no-break space"),
        ("token = \u201chush\u201d", "quotation mark"),
        ("```toml\nport = 1\n```", "Markdown fence"),
        ("[presets.a]\nid = ''", "'presets.a.id'"),
        ("token = 'hush\u00e9'", "ASCII"),
        ("token = ['hush']", "'token'"),
        ("token = 'hush'\n[tenants.a]\ntoken = 'hush'", "same token"),
        ("tls_cert = 'a.pem'", "tls_key"),
    ],
)
def test_a_mistake_is_named_and_a_secret_is_not(from_toml, text, words):
    with pytest.raises(SettingsError, match=re.escape(words)) as caught:
        from_toml(text)
    assert "hush" not in str(caught.value)


def test_a_misspelt_variable_is_refused():
    with pytest.raises(SettingsError, match="did you mean GYMWIRE_TOKEN"):
        load_settings(None, {"GYMWIRE_TOKN": "hush"}, {})


def test_variables_of_clients_and_kubernetes_are_passed_over():
    variables = {
        "GYMWIRE_PORT": "tcp://127.0.0.1:50051",
        "GYMWIRE_SERVICE_PORT": "50051",
        "GYMWIRE_ADDRESS": "localhost:1",
        "GYMWIRE_TLS_CLIENT_CERT": "cert.pem",
    }
    assert load_settings(None, variables, {}) == Settings()


def test_the_manual_has_every_setting_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) ?\|", MANUAL.partition("\n## Presets")[0], re.MULTILINE))
    assert rows == {
        name: f"`{text}`" if (text := default_text(name)) else "" for name in Settings.model_fields
    }
    written = {name: parse_text(name, text.strip("`"), name) for name, text in rows.items() if text}
    assert load_settings(None, {}, written) == Settings()
    for name in [*Preset.model_fields, *Tenant.model_fields]:
        assert f"`{name}`" in MANUAL.partition("\n## Presets")[2]


def test_the_manuals_files_load(from_toml):
    loaded = [from_toml(block) for block in re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)]
    assert any(each.presets for each in loaded) and any(each.tenants for each in loaded)
