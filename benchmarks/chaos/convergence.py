"""Whether what runs in the cloud, what the store says and what the operator asked for have come to agree."""

import time


async def disagreements(traffic, cloud, fleet):
    found = []
    for app, spec in traffic.apps.items():
        owner = await fleet.owner(app)
        if owner is None or owner.state is None:
            found.append(f"{app} is not stored")
            continue
        stored, running = owner.state.deployments["llm"], cloud.deployment(app, "llm")
        live = running.live(time.time())
        counts = {stored.target, running.ready(time.time()), len(live) + len(running.counted)}
        if len(counts | {traffic.target(app) or stored.target}) > 1:
            found.append(f"{app} should have {traffic.target(app)}; its target, ready and live are {counts}")
        if stored.spec.max_replicas != spec["max_replicas"]:
            found.append(f"{app} has lost its last apply")
        managed = owner.status().deployments["llm"].fleet
        if managed and (managed.rollout or set(managed.states) != {"ready"}):
            found.append(f"{app} has replicas in motion: {managed.states}, {managed.rollout}")
        if outdated := {replica.start_command.version for replica in live} - {spec.get("version")}:
            found.append(f"{app} still runs {sorted(outdated)}")
    for pool in traffic.pools:
        status = await fleet.status(pool)
        paid_for = {instance.cloud_id for instance in cloud.instances(time.time()) if instance.pool == pool}
        if status is None or paid_for != status.cloud_ids.keys():
            found.append(f"{pool} does not know its instances")
        elif status.goal.unmet or status.goal.waiting_replicas:
            found.append(f"{pool} has demand that it does not meet")
    return found


def left_running(traffic, cloud):
    now = time.time()
    replicas = [
        replica.start_command.replica for app in traffic.apps for replica in cloud.deployment(app, "llm").live(now)
    ]
    return [instance.cloud_id for instance in cloud.instances(now)] + replicas


async def undecided(apps, fleet):
    statuses = {app: await fleet.status(app) for app in apps}
    return [
        f"{app} has no target" for app, each in statuses.items() if not each or not each.deployments["llm"].decisions
    ]


async def undeleted(owners, fleet):
    return [f"{summary.owner} is still there" for summary in await fleet.summaries() if summary.owner in owners]
