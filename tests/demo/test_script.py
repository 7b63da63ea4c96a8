"""The narration is checked against the log of commands and the cloud's own truth."""

import io
import re
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import pytest
from rich.console import Console

from setpoint.demo.script import Script
from setpoint.demo.system import open_system
from setpoint.demo.view import View
from setpoint_adapters.clock import LoopClock
from support.virtual_time import run_virtually
from support.world import EPOCH

URL = "http://127.0.0.1:54321/#/chat/llm"
SIZES = [(80, 24), (200, 60), (40, 12), (3, 2)]


def frame(system, lines, width, height):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(View(system, lines, URL, 8))
    return console.file.getvalue()


@cache
def demo_run(seed, quota=None):
    async def run():
        lines = []
        async with open_system(LoopClock(start=EPOCH), seed) as system:
            system.cloud.profile.quota = quota
            blank = frame(system, lines, 80, 24)
            await Script(system, lines.append).run()
            frames = {size: frame(system, lines, *size) for size in SIZES}
            return SimpleNamespace(
                system=system, lines=lines, blank=blank, frames=frames, took_s=system.clock.now() - EPOCH
            )

    return run_virtually(run())


class Chapter:
    def __init__(self, run, title):
        starts = [index for index, line in enumerate(run.lines) if line.kind == "title"] + [len(run.lines)]
        [lines] = [run.lines[start:end] for start, end in pairwise(starts) if title in run.lines[start].text]
        self.system, self.text = run.system, "\n".join(line.text for line in lines)
        self.began, self.ended = EPOCH + lines[1].at_s, EPOCH + lines[-1].at_s
        self.ended -= 1e-4  # A decision may follow the last line in the same instant.

    def figures(self, pattern):
        found = re.search(pattern.replace("#", r"([\d,.]*\d)"), self.text)
        assert found, self.text
        return [float(each.replace(",", "")) for each in found.groups()]

    def sent(self, kind):
        return [
            each for each in self.system.commands if each.type == kind and self.began - 0.01 <= each.ts <= self.ended
        ]

    def target(self, at):
        return [each.replicas for each in self.system.commands if each.type == "scale" and each.ts <= at][-1]

    def replicas(self, at, status="ready"):
        return [each for each in self.system.deployment.replicas.values() if each.status(at) == status]

    def fewest_ready(self):
        return min(len(self.replicas(at)) for at in range(int(self.began), int(self.ended)))

    def lowest_target(self):
        return min(self.target(self.began), *(each.replicas for each in self.sent("scale")), 99)


@pytest.fixture(params=[0, 1])
def run(request):
    return demo_run(request.param)


def test_it_goes_as_told_in_about_two_minutes(run):
    assert [line.text for line in run.lines if line.kind == "surprise"] == []
    assert 80 < run.took_s / 8 < 160


def test_the_cold_start_buys_the_cheapest_mix(run):
    chapter = Chapter(run, "cold start")
    assert chapter.sent("instance.launch")[0].shape == {"a10": 1, "a10-spot": 2}
    assert chapter.figures(r"# replicas are ready .* \$#/h") == [3, 1.7]


def test_the_surge_is_met(run):
    chapter = Chapter(run, "A surge")
    before, after, late, requests = chapter.figures("From # replicas to #. # of # requests")
    assert (before, after) == (len(chapter.replicas(chapter.began)), len(chapter.replicas(chapter.ended)))
    assert after >= 6
    assert late / requests < 0.1


def test_one_request_fails_for_two_types_and_falls_over(run):
    chapter = Chapter(run, "sell out")
    failed = [each for each in chapter.sent("instance.transition") if each.to == "allocation_failed"]
    assert {each.node_type for each in failed} == {"a10", "a10x4"}
    assert len({each.request_id for each in failed}) == 1
    assert "One request fails for 1 a10 and 1 a10x4: InsufficientInstanceCapacity" in chapter.text
    assert chapter.figures("Falls over to # l40 at once.\nThe job runs on # l40") == [5, 5]


def test_the_reclaimed_replica_is_replaced_before_it_goes(run):
    chapter = Chapter(run, "reclaimed")
    target_fell = chapter.target(chapter.ended) < chapter.target(chapter.began)
    assert "The old one still serves." in chapter.text or target_fell
    assert chapter.figures("# s to spare")[0] > 30
    assert chapter.fewest_ready() >= min(len(chapter.replicas(chapter.began)), chapter.lowest_target())


def test_the_rollout_keeps_the_target_ready_and_ends_on_the_lowest_ordinals(run):
    chapter = Chapter(run, "rollout")
    ready = sorted((each.start_command.ordinal, each.start_command.version) for each in chapter.replicas(chapter.ended))
    [highest] = chapter.figures("v2 runs on ordinals 0 to #")
    assert ready == [(ordinal, "v2") for ordinal in range(int(highest) + 1)]
    assert chapter.fewest_ready() >= min(len(chapter.replicas(chapter.began)), chapter.lowest_target())


def test_the_restart_causes_no_churn(run):
    chapter = Chapter(run, "killed")
    kept, before, started, stopped = chapter.figures("# of # replicas kept: # started, # stopped")
    assert "is deciding again" in chapter.text
    moved = chapter.target(chapter.ended) - chapter.target(chapter.began)  # The forecast may still move it.
    assert abs(moved) <= 1
    assert (started, stopped) == (max(moved, 0), max(-moved, 0))
    assert kept >= before - stopped


def test_idle_instances_are_given_back(run):
    chapter = Chapter(run, "passes")
    gone, before, after = chapter.figures(r"# instances given back: from \$#/h to \$#/h")
    assert gone == len(chapter.sent("instance.terminate")) > 0
    assert after < before


def test_longer_prompts_take_gpus_from_the_batch_job_which_then_needs_attention(run):
    chapter = Chapter(run, "Prompts")
    before, after, lent_before, lent_after = chapter.figures("from # replicas to #, and reports from # to #")
    assert after > before
    assert 4 * before + 2 * lent_before == 32 >= 4 * after + 2 * lent_after
    assert "a prompt token" in chapter.text
    assert "reports needs attention, with BudgetLimited" in chapter.text


@pytest.mark.slow
def test_it_does_not_tell_what_did_not_happen():
    lines = demo_run(0, quota=0).lines
    assert sum(line.kind == "surprise" for line in lines) >= 5
    assert "replicas are ready" not in "".join(line.text for line in lines)


@pytest.mark.parametrize(("width", "height"), SIZES)
def test_a_frame_fits_the_terminal(width, height):
    rows = demo_run(0).frames[width, height].splitlines()
    assert len(rows) == height
    assert max(map(len, rows)) <= width


def test_a_frame_shows_the_fleet_and_the_latest_line():
    run = demo_run(0)
    assert "0 of 0 ready" in run.blank
    for text in f"{URL} ", "Ctrl-C", f"of {run.system.target} ready", "v2 ●●●", "assistant ●●", run.lines[-1].text[:50]:
        assert text in run.frames[80, 24]
