import gzip
import json

import pytest

from setpoint_adapters.files.lines import read_lines
from setpoint_adapters.files.specs import read_specs
from setpoint_schemas import Refused

YAML = "app: chat\ndeployments:\n  llm: {max_replicas: 1, template: {greeting: héllo}}\n"
SPEC = {"app": "chat", "deployments": {"llm": {"max_replicas": 1, "template": {"greeting": "héllo"}}}}

SAVED = {
    "plain": str.encode,
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank lines": lambda text: text.replace("\n", "\n\n  \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def file(tmp_path):
    def write(data, name="file"):
        (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.mark.parametrize("text", [YAML, f"---\n{YAML}---\n# the end\n", json.dumps([SPEC], indent="\t")])
@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_spec_as_people_save_it(file, text, save):
    assert [each.written for each in read_specs(file(save(text)))] == [SPEC]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_log_as_people_save_it(file, save):
    assert [line.decode() for _, line in read_lines(file(save('{"a":\t"é"}\n{}\n')))] == ['{"a":\t"é"}', "{}"]


def test_lines_keep_their_numbers_past_one_that_is_too_long(file):
    lines = list(read_lines(file("\n" + "x" * 3_000_000 + "\n{}\n")))
    assert [(number, len(line) > 900 * 1024) for number, line in lines] == [(2, True), (3, False)]


@pytest.mark.parametrize(("written", "remedy"), [([SPEC], "jq -c '.[]'"), (SPEC, "jq -c .")])
def test_indented_json_is_no_log(file, written, remedy):
    with pytest.raises(Refused) as refusal:
        list(read_lines(file(json.dumps(written, indent=2))))
    assert str(refusal.value).endswith(remedy)


def test_names_versions_and_dates_stay_as_written(file):
    (spec,) = read_specs(file("app: 007\ndeployments:\n  no: {version: 1.10, template: {day: 2027-01-15, on: off}}"))
    deployment = {"version": "1.10", "template": {"day": "2027-01-15", "on": "off"}}
    assert spec.written == {"app": "007", "deployments": {"no": deployment}}


def test_anchors_and_merges_work(file):
    (spec,) = read_specs(file("app: a\ndeployments:\n  x: &x {max_replicas: 1}\n  y: {<<: *x, mode: shadow}"))
    assert spec.written["deployments"]["y"] == {"max_replicas": 1, "mode": "shadow"}


def test_a_folder_is_read_by_name_and_an_owner_may_be_in_it_once(file, tmp_path):
    file("pool: gpu", "b.YML"), file(YAML, "a.yaml"), file("not a spec", "notes.txt")
    assert [each.where for each in read_specs(tmp_path)] == [str(tmp_path / "a.yaml"), str(tmp_path / "b.YML")]
    with pytest.raises(Refused, match=r"copy: chat is already defined in .*a\.yaml"):
        read_specs(tmp_path, file(YAML, "copy"))


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))
REFUSED = {
    "it holds no spec": "# nothing\n",
    "line 3: YAML is indented with plain spaces": "app: a\ndeployments:\n\tllm: {}\n",
    "line 2: this key appears twice": "app: a\napp: b\n",
    "the key 'app' appears twice": '{"app": "a", "app": "b"}',
    "line 2: this is not UTF-8 text": b"app: a\n# caf\xe9\n",
    "line 1: not valid YAML": "app: !!python/name:os.abort\n",
    "its aliases expand to more than": BOMB,
    "an alias holds itself": "app: &a [*a]\n",
    "nested more than 32 levels deep": "[" * 100_000,
    "over the limit of 4 MB": gzip.compress(b"#" * 50_000_000, 1),
    "the gzip data is damaged or cut short": gzip.compress(YAML.encode())[:-9],
    "document 2: a spec needs an `app` or a `pool`": f"{YAML}---\nkind: Deployment\n",
}


@pytest.mark.parametrize(("cause", "data"), REFUSED.items(), ids=REFUSED)
def test_a_refusal_names_the_file_and_the_cause(file, cause, data):
    path = file(data)
    with pytest.raises(Refused) as refusal:
        read_specs(path)
    assert str(refusal.value).startswith(str(path))
    assert cause in str(refusal.value)


def test_a_syntax_error_does_not_quote_a_secret(file):
    with pytest.raises(Refused, match="line 1") as refusal:
        read_specs(file("password: *hunter2\n"))
    assert "hunter2" not in str(refusal.value)
