import json

from setpoint.cli.prune import absent_from
from setpoint_schemas import parse_spec
from setpoint_schemas.accepted import AcceptedSpec, Manager
from support.cli import setpoint
from support.installation import Installation, fetch


def app(name, **deployment):
    return {"app": name, "deployments": {"llm": {"min_replicas": 1, "max_replicas": 1, **deployment}}}


def pool(name):
    return {"pool": name, "capacity": {"gpu": 8}}


def test_what_a_custom_resource_owns_stays_and_so_does_its_pool():
    owned = parse_spec(app("owned", pool="used", resources={"gpu": 1}))
    accepted = [
        AcceptedSpec(owner="owned", ts=0, app=owned, managed_by=Manager(name="ScaledApp prod/owned", revision="1")),
        AcceptedSpec(owner="going", ts=0, app=parse_spec(app("going")), deleting=True),
        AcceptedSpec(owner="gone", ts=0),
        *(AcceptedSpec(owner=name, ts=0, fixed_pool=parse_spec(pool(name))) for name in ("used", "unused")),
    ]
    assert absent_from([], {each.owner: each for each in accepted}) == [("pool", "unused")]


def test_plan_names_what_is_absent_from_a_folder_and_prune_deletes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "specs").mkdir()
    for name, spec in {"chat": app("chat"), "old": app("old"), "spare": pool("spare")}.items():
        (folder / f"{name}.json").write_text(json.dumps(spec))
    with Installation(tmp_path) as installation:
        process = installation.start("run", "--platform", "simulated", "--http", "127.0.0.1:0")
        process.wait_until(lambda: fetch(process, "/readyz")[0] == 200)
        assert setpoint("apply", "-f", folder).exit_code == 0
        (folder / "old.json").unlink()
        (folder / "spare.json").unlink()

        plain, pruning = setpoint("plan", "-f", folder), setpoint("plan", "-f", folder, "--prune")
        assert (plain.exit_code, "absent from the files: app old, pool spare;" in plain.stderr) == (0, True)
        assert (pruning.exit_code, pruning.stdout.splitlines()[-1]) == (
            2,
            "0 to create, 0 to update, 2 to delete, 1 unchanged.",
        )

        (folder / "clash.json").write_text(json.dumps(app("spare")))
        refused = setpoint("apply", "-f", folder, "--prune")
        assert (refused.exit_code, "deleted" in refused.stdout) == (1, False)
        (folder / "clash.json").unlink()

        lines = setpoint("apply", "-f", folder, "--prune").stdout.splitlines()
        assert [line.split()[:3] for line in lines] == [
            ["app", "chat:", "accepted"],
            ["app", "old:", "deleted"],
            ["pool", "spare:", "deleted"],
        ]
        assert setpoint("plan", "-f", folder, "--prune").exit_code == 0
