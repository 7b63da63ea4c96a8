"""A pool's stored state does not grow with its age."""

from itertools import count

from support.pools import GPU, SMALL, SPOT, Scripted

HOUR = 3600
NEEDS = [{"role": None, "count": 1, "resources": GPU}]


def one_visit(w, number):
    """A new requester and a new deployment come, meet failures and a stranger, and go."""
    name = f"n{number:06}"
    page = {"app": name, "deployment": "api", "page": number, "needs": NEEDS, "market": "on_demand"}
    w.demand(({"gpu": 1 - number / 10_000}, 1), requester=name)
    w.fail("spot")
    w.step("demand", requester=f"{name}/api", seq=1, bundles=[{"resources": {name: 1}, "count": 1}])
    cloud_ids = w.fill()
    w.step("claims", **page, seq=1, claims={name: {}})
    cloud_ids += w.fill()
    w.report(name, "interrupted", node_type=name)
    w.step("claims", **page, seq=2, claims={})
    w.step("demand", requester=f"{name}/api", seq=2, bundles=[])
    w.demand(requester=name)
    for cloud_id in (*cloud_ids, name):
        w.report(cloud_id, "terminated")


def test_a_month_of_churn_leaves_no_more_than_three_weeks():
    w = Scripted({"small": SMALL, "spot": SPOT})
    w.replay.restart = lambda: None
    visits, sizes = count(1000), []
    for _ in range(30):
        for _ in range(18):  # Enough for the list of launch errors to be full within three weeks.
            one_visit(w, next(visits))
            w.commands.clear()
            w.run(24 * HOUR / 18, step=HOUR * 2 / 3)
        sizes.append(len(w.replay.stored("gpu")))
    assert sizes[-1] <= sizes[20] + 10
    assert sizes[-1] < 40_000
