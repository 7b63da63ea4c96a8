import random
from itertools import pairwise

import pytest

from setpoint_schemas.config_paths import updated
from support.replicas import ReplicaWorld

RULES = {"input_only": ["auth.key"], "immutable": ["region"], "requires": {"trace": ["model"]}}


class Backend(ReplicaWorld):
    """Reports its config every ten seconds. `keep` makes of each updated config what the backend really stores."""

    def __init__(self, config=None, keep=lambda config: config):
        super().__init__()
        self.config, self.keep = config or {}, keep
        self.busy, self.answers, self.error = False, True, None
        self._handled = 0

    def want(self, config, rules=RULES, **spec):
        self.deploy(min_replicas=1, max_replicas=1, config=config, config_rules=rules, **spec)

    def updates(self, seconds=30):
        """Those sent in the time to come, as (set, unset)."""
        since = self.t
        self.run(seconds, self._serve, step=5)
        return [(update["set"], update["unset"]) for update in self.sent("config.update", since)]

    def trouble(self):
        return self.conditions().get("ConfigNotConverging", "")

    def _serve(self):
        updates = self.sent("config.update")
        for update in updates[self._handled :]:
            if self.error is None:
                self.config = self.keep(updated(self.config, update["set"], update["unset"]))
            if self.answers:
                self.tell("command.result", command=update["id"], error=self.error)
        self._handled = len(updates)
        if self.t % 10 == 0:
            self.tell("config.observed", config=updated(self.config, {}, ["auth.key"]), busy=self.busy)


def in_step(config, **options):
    backend = Backend(**options)
    backend.want(config)
    backend.updates()
    assert backend.status()["config"]["in_step"]
    return backend


NOT_DRIFT = {
    "a value that the backend assigns": ({"a": 1}, {"a": 1, "id": "x"}),
    "one that it adds under ours": ({"a": {"b": 1}}, {"a": {"b": 1, "id": "x"}}),
    "one that it adds to a list's item": ({"a": [{"b": 1}]}, {"a": [{"b": 1, "id": "x"}]}),
    "one that it puts in an empty mapping": ({"a": {}}, {"a": {"id": "x"}}),
    "empty values that it leaves out": ({"a": None, "b": False, "c": 0, "d": "", "e": [], "f": {}}, {}),
    "one that it leaves out of a list's item": ({"a": [{"b": 1, "c": False}]}, {"a": [{"b": 1}]}),
    "a number in another form": ({"a": 1}, {"a": 1.0}),
    "an input_only value that it masks": ({"auth": {"key": "k"}}, {"auth": {"key": "***"}}),
}


@pytest.mark.parametrize(("wanted", "reported"), NOT_DRIFT.values(), ids=NOT_DRIFT)
def test_it_is_not_drift(wanted, reported):
    backend = in_step(wanted)
    since = backend.t
    backend.tell("config.observed", config=reported)
    backend.run(60)
    assert backend.sent("config.update", since) == []


DRIFT = {
    "another value": ({"a": {"b": 1, "c": 2}}, {"a": {"b": 9, "c": 2}}, {"a.b": 1}),
    "a missing one": ({"a": {"b": 1}}, {}, {"a.b": 1}),
    "true for 1": ({"a": 1}, {"a": True}, {"a": 1}),
    "text for a number": ({"a": 1}, {"a": "1"}, {"a": 1}),
    "true for false": ({"a": False}, {"a": True}, {"a": False}),
    "a longer list": ({"a": [1]}, {"a": [1, 2]}, {"a": [1]}),
    "a list's item": ({"a": [{"b": 1}]}, {"a": [{"b": 2}]}, {"a": [{"b": 1}]}),
    "a value for a mapping": ({"a": {"b": 1}}, {"a": 5}, {"a.b": 1}),
    "a key with a dot": ({"a": {"b.yaml": 1}}, {"a": {}}, {r"a.b\.yaml": 1}),
}


@pytest.mark.parametrize(("wanted", "changed", "sent"), DRIFT.values(), ids=DRIFT)
def test_drift_is_undone_once(wanted, changed, sent):
    backend = in_step(wanted)
    backend.config = changed
    assert backend.updates(120) == [(sent, [])]
    assert (backend.config, backend.sent("config.update")[-1]["reason"]) == (wanted, "drift")


EDITS = {
    "a value": ({"a": 1, "b": 2}, {"a": 3, "b": 2}, {"a": 3}, []),
    "to an empty value": ({"a": 1}, {"a": 0}, {"a": 0}, []),
    "an input_only value": ({"auth": {"key": "k1"}}, {"auth": {"key": "k2"}}, {"auth.key": "k2"}, []),
    "a field of a list's item removed": ({"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 1}]}, {"a": [{"b": 1}]}, []),
    "a leaf removed": ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1}}, {}, ["a.c"]),
    "a subtree removed": ({"a": {"b": 1, "c": {"d": 2}}, "e": 1}, {"e": 1}, {}, ["a"]),
    "a subtree emptied": ({"a": {"b": 1}}, {"a": {}}, {}, ["a.b"]),
    "an input_only value removed": ({"auth": {"key": "k"}, "e": 1}, {"e": 1}, {}, ["auth"]),
    "everything removed": ({"a": 1, "b": 2}, {}, {}, ["a", "b"]),
    "a mapping for a value": ({"a": 1}, {"a": {"b": 1}}, {"a.b": 1}, []),
    "a value for a mapping": ({"a": {"b": 1}}, {"a": 1}, {"a": 1}, []),
}


@pytest.mark.parametrize(("before", "after", "sent", "unset"), EDITS.values(), ids=EDITS)
def test_an_edit_is_sent_once_and_spares_what_the_spec_never_set(before, after, sent, unset):
    backend = in_step(before)
    backend.config |= {"theirs": {"x": 1}}
    backend.updates()
    backend.want(after)
    assert backend.updates(120) == [(sent, unset)]
    assert backend.config == after | {"theirs": {"x": 1}}


def test_a_value_that_never_had_to_be_sent_is_removed_though_another_does_not_converge():
    backend = Backend({"a": 1}, keep=lambda config: updated(config, {}, ["b"]))
    backend.want({"a": 1, "b": 2})
    backend.updates()
    backend.want({"b": 2})
    assert backend.updates(20) == [({"b": 2}, ["a"])]


def test_a_default_that_follows_a_removal_is_left():
    backend = in_step({"a": 1, "b": 2}, keep=lambda config: {"b": "default"} | config)
    backend.want({"a": 1})
    assert (backend.updates(600), backend.trouble()) == ([({}, ["b"])], "")


def test_a_value_that_outlives_three_removals_is_taken_for_the_default():
    backend = in_step({"a": 1, "b": 2}, keep=lambda config: {"b": 2} | config)
    backend.want({"a": 1})
    assert (backend.updates(900), backend.trouble()) == ([({}, ["b"])] * 3, "")


def test_nothing_is_sent_before_the_first_report_or_while_it_is_busy():
    backend = Backend()
    backend.want({"a": 1})
    backend.run(600, step=10)
    backend.busy = True
    assert (backend.updates(600), backend.sent("config.update")) == ([], [])
    backend.busy = False
    assert backend.updates() == [({"a": 1}, [])]


def test_the_next_update_waits_for_the_result_and_a_report_made_after_it():
    world = Backend()
    world.want({"a": 1})
    world.tell("config.observed", config={})
    world.run(5)
    world.want({"a": 2})
    world.tell("config.observed", config={"a": 1})
    world.run(5)
    [first] = world.sent("config.update")
    world.tell("command.result", command=first["id"])
    world.tell("config.observed", config={"a": 1}, ts=world.epoch + world.t - 1)
    world.run(5)
    assert len(world.sent("config.update")) == 1
    world.tell("config.observed", config={"a": 1})
    world.run(1)
    assert world.sent("config.update")[-1]["set"] == {"a": 2}


def test_a_discarded_change_backs_off_to_an_hour_until_an_edit():
    backend = Backend(keep=lambda config: updated(config, {}, ["a"]))
    backend.want({"a": "secret"})
    backend.updates(11_100)
    times = [update["ts"] for update in backend.sent("config.update")]
    assert [later - earlier for earlier, later in pairwise(times)] == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]
    assert backend.trouble() == "The backend accepted a change to a, but did not keep it."
    backend.want({"b": 1})
    assert (backend.updates(20), backend.trouble()) == ([({"b": 1}, [])], "")


def test_a_refused_update_is_retried_with_backoff():
    backend = Backend()
    backend.error = "no such model"
    backend.want({"auth": {"key": "k"}})
    assert len(backend.updates(200)) == 3
    assert "no such model" in backend.trouble()
    backend.error = None
    assert (backend.updates(200), backend.trouble()) == ([({"auth.key": "k"}, [])], "")


def test_an_update_with_no_result_is_given_up_and_what_cannot_be_seen_is_sent_again():
    backend = Backend()
    backend.answers = False
    backend.want({"a": 1, "auth": {"key": "k"}})
    assert len(backend.updates(295)) == 1
    backend.answers = True
    assert backend.updates(60) == [({"auth.key": "k"}, [])]


def test_a_fight_with_another_writer_is_named_and_slowed():
    backend = in_step({"a": 1})
    sent = 0
    for _ in range(30):
        backend.config = {"a": 2}
        sent += len(backend.updates(20))
    assert sent <= 5
    assert backend.trouble() == "Something else keeps changing a."


def test_drift_now_and_then_is_no_fight():
    backend = in_step({"a": 1})
    for _ in range(5):
        backend.config = {"a": 2}
        assert (len(backend.updates(10)), backend.trouble()) == (1, "")
        backend.updates(700)


def test_drift_of_an_immutable_value_is_reported_and_blocks_nothing_else():
    backend = in_step({"region": "eu", "a": 1})
    backend.config = {"region": "us", "a": 2}
    assert backend.updates(600) == [({"a": 1}, [])]
    assert "region, which is immutable" in backend.trouble()


REFUSED = {
    "an immutable value changed": ({"region": "us", "model": "m"}, RULES, r"config\.region: it is immutable"),
    "or removed": ({"model": "m"}, RULES, r"config\.region: it is immutable"),
    "or changed as its rule goes": ({"region": "us", "model": "m"}, {}, r"config\.region: it is immutable"),
    "a path without what it requires": ({"region": "eu", "trace": {"on": 1}}, RULES, r"config\.trace: .* model"),
}


@pytest.mark.parametrize(("config", "rules", "message"), REFUSED.values(), ids=REFUSED)
def test_what_the_backend_cannot_honour_is_refused(config, rules, message):
    backend = in_step({"region": "eu", "model": "m"})
    with pytest.raises(ValueError, match=rf"deployments\.api\.{message}"):
        backend.want(config, rules)
    assert backend.updates() == []


def test_an_immutable_value_can_change_once_its_rule_has_gone():
    backend = in_step({"region": "eu"})
    backend.want({"region": "eu"}, {})
    backend.want({"region": "us"}, {})
    assert backend.updates() == [({"region": "us"}, [])]


def test_shadow_mode_shows_the_difference_and_sends_it_only_once_active():
    backend = Backend({"a": 2})
    backend.want({"a": 1, "auth": {"key": "k"}}, mode="shadow")
    assert (backend.updates(), backend.status()["config"]["differing"]) == ([], ["a", "auth.key"])
    backend.lose_state()
    backend.want({"a": 1, "auth": {"key": "k"}})
    assert backend.updates() == [({"a": 1, "auth.key": "k"}, [])]


def test_after_the_state_is_lost_only_drift_is_sent_and_a_removal_still_works():
    backend = in_step({"a": 1, "b": 2, "auth": {"key": "k"}})
    backend.lose_state()
    backend.config["a"] = 9
    assert backend.updates() == [({"a": 1}, [])]
    backend.want({"a": 1, "auth": {"key": "k"}})
    assert backend.updates() == [({}, ["b"])]


def any_config(dice):
    paths = dice.sample(["a", "b.c", "b.d", "b", "e.f.g", "auth.key", "auth.user"], dice.randint(0, 4))
    return updated({}, {path: dice.choice([1, 2, "x", [1]]) for path in paths}, [])


@pytest.mark.parametrize("seed", range(40))
def test_after_any_edits_and_faults_it_converges_and_falls_silent(seed):
    dice, theirs = random.Random(seed), {"theirs": {"x": 1}}
    backend = Backend(theirs)
    for _ in range(12):
        backend.want(wanted := any_config(dice))
        backend.busy, backend.answers = dice.random() < 0.2, dice.random() < 0.8
        backend.error = dice.choice([None, None, None, "refused"])
        if dice.random() < 0.3:
            backend.config = updated(backend.config, {}, ["a", "b.c"])
        backend.updates(dice.choice([5, 10, 30]))
        backend.replay.restart()
    backend.busy, backend.answers, backend.error = False, True, None
    backend.updates(700)
    assert (backend.updates(300), backend.trouble()) == ([], "")
    assert without_empty(backend.config) == wanted | theirs


def without_empty(config):
    pruned = {key: without_empty(value) if isinstance(value, dict) else value for key, value in config.items()}
    return {key: value for key, value in pruned.items() if value != {}}


UNORDERED = {
    "sorted": ([3, 1, 2], [1, 2, 3], False),
    "sorted, with added fields": ([{"n": "b"}, {"n": "a"}], [{"n": "a", "id": 1}, {"n": "b", "id": 2}], False),
    "where the first match is the wrong one": (
        [{"n": "a"}, {"n": "a", "size": 2}],
        [{"n": "a", "size": 2, "id": 1}, {"n": "a", "id": 2}],
        False,
    ),
    "long": (list(range(5000)), list(range(5000))[::-1], False),
    "with an item twice": ([1, 1, 2], [2, 2, 1], True),
    "with an item missing": ([1, 2], [2], True),
    "with a list inside an item reordered": ([{"args": [1, 2]}], [{"args": [2, 1]}], True),
}


@pytest.mark.parametrize(("wanted", "reported", "drifted"), UNORDERED.values(), ids=UNORDERED)
def test_an_unordered_list_drifts_only_by_its_items(wanted, reported, drifted):
    backend = Backend({"a": {"items": wanted}})
    backend.want({"a": {"items": wanted}}, {"unordered": ["a"]})
    assert backend.updates() == []
    backend.config = {"a": {"items": reported}}
    assert backend.updates() == ([({"a.items": wanted}, [])] if drifted else [])


def test_reordering_an_unordered_list_in_the_spec_is_no_edit():
    backend, rules = Backend(), {"unordered": ["a.items"], "immutable": ["a"], "input_only": ["a"]}
    backend.want({"a": {"items": [1, 2]}}, rules)
    assert len(backend.updates()) == 1
    backend.want({"a": {"items": [2, 1]}}, rules)
    assert backend.updates() == []
    with pytest.raises(ValueError, match="immutable"):
        backend.want({"a": {"items": [2, 3]}}, rules)
