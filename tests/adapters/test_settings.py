import pytest

from setpoint_adapters.settings_loader import load_settings, misspelt_variables
from setpoint_schemas import Refused

KEY = "a-key-that-is-long-enough"


@pytest.fixture
def load(tmp_path):
    def load(text="{}", flags=None, **variables):
        config = tmp_path / "setpoint.yaml"
        config.write_bytes(text.encode())
        environ = {f"SETPOINT_{name.upper()}": str(value) for name, value in variables.items()}
        return load_settings(config, environ, **flags or {})

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    settings = load("prefix: file\nkafka: file:1\npartitions: 4", {"prefix": "flag"}, prefix="env", kafka="env:1")
    assert (settings.prefix, settings.kafka, settings.partitions) == ("flag", "env:1", 4)


def test_variables_are_read_as_their_fields_type(load):
    settings = load(partitions=6, kafka_tls="true", session_timeout="1m", kafka="a:1, [::1]:2", replication="")
    assert (settings.partitions, settings.kafka_tls, settings.session_timeout) == (6, True, 60)
    assert (settings.brokers, settings.replication) == (["a:1", "[::1]:2"], None)


@pytest.mark.parametrize("text", ["\ufeffprefix: p\r\n", '{\n\t"prefix": "p"\n}', "---\n# note\nprefix: p\nkafka:\n"])
def test_files_are_read_as_people_save_them(load, text):
    assert load(text).prefix == "p"


def test_files_are_found_beside_the_config_file(load, tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\r\n")
    settings = load("signing_key_file: key\nkafka_ca_file: ca.pem")
    assert settings.signing_keys == [KEY.encode()]
    assert settings.kafka_ca_file == str(tmp_path / "ca.pem")


def test_a_secret_in_a_variable_beats_one_in_a_file_that_the_config_names(load, tmp_path):
    (tmp_path / "password").write_text("old")
    assert load("redis_password_file: password", redis_password="new").redis_password.reveal() == "new"


def test_no_secret_is_in_the_repr(load):
    settings = load(
        redis="me:hunter2@cache:1", kafka_username="me", kafka_password="hunter2", signing_key="hunter2" * 3
    )
    assert "hunter2" not in repr(settings)
    assert (settings.redis_address, settings.redis_url) == ("cache:1", "redis://me:hunter2@cache:1")


MISTAKES = {
    "kafak: a:1": "kafak: unknown field; did you mean kafka?",
    "kafka: PLAINTEXT://a:1": "kafka: expected HOST:PORT",
    "kafka: a:99999": "kafka: expected HOST:PORT",
    "partitions: 0": "partitions: expected a whole number from 1",
    "prefix: a/b": "prefix: expected a name",
    "prefix:": "prefix: it is empty",
    "prefix: ''": "prefix: it is empty",
    "": "it holds no settings",
    "# prefix: staging\n": "it holds no settings",
    "- kafka": "expected one mapping",
    "prefix: a\n---\nprefix: b": "expected one mapping",
    "kafka_sasl_mechanism: OAUTHBEARER": "needs exactly one of kafka_token_file",
    "kafka_token_url: https://login": "kafka_token_url needs kafka_username",
    "redis_sentinels: redis://a": "redis_sentinels: expected HOST:PORT",
    "{redis_sentinels: a, redis_cluster: true}": "a cluster has no Sentinels",
    "kafka_password: hunter2": "SASL needs both",
    "kafka_pasword: hunter2": "did you mean kafka_password?",
    "redis_password: [hunter2]": "redis_password: expected text",
    "redis_password: 0123": "put it in quotes",
    "redis_password: 'hunter2": "line",
    "redis_password: *hunter2": "line",
    "redis_password: !hunter2": "line",
    "redis_password: a\nredis_password: hunter2": "line",
    "redis_password: hunter2\nredis_password_file: x": "not both",
    "redis_password_file: hunter2": "redis_password_file: cannot read the file",
    "redis_password_file: /dev/zero": "over 64 KB",
    "redis_password_file: /dev/null": "it is empty",
    "redis: http://me:hunter2@cache": "redis: expected redis://",
    "redis: redis://me:hunter2/x@cache": "goes in redis_password",
    "redis: redis://cache?password=hunter2": "goes in redis_password",
    "redis_ca_file: ca.pem": "must start with rediss://",
    "signing_key: hunter2": "signing_key: it needs 16 bytes or more",
    f"accepted_key: {KEY}": "it needs a signing_key",
}


@pytest.mark.parametrize(("text", "cause"), MISTAKES.items())
def test_a_mistake_is_named_and_no_secret_is_quoted(load, text, cause):
    with pytest.raises(Refused) as refusal:
        load(text)
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value).rpartition("setpoint.yaml")[2]


@pytest.mark.parametrize("where", [{"prefix": ""}, {"flags": {"prefix": ""}}], ids=["variable", "flag"])
def test_an_empty_prefix_does_not_fall_back(load, where):
    with pytest.raises(Refused, match="prefix: it is empty"):
        load("prefix: staging", **where)


def test_a_misspelt_variable_is_noticed_but_not_those_of_kubernetes():
    names = ["SIGNING_KEYS", "KAFKA", "PORT", "REDIS_PORT", "KAFKA_SERVICE_HOST", "LOG_LEVEL", "CONFIG", "HTTP"]
    found = misspelt_variables({f"SETPOINT_{name}": "x" for name in names})
    assert found == {"SETPOINT_SIGNING_KEYS": "SETPOINT_SIGNING_KEY"}
