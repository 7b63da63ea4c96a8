"""An actuator and its platform in one: it obeys at once, and keeps reporting what runs."""

import asyncio

from setpoint_schemas import commands, decode_command, events

REPORT_S = 10


class Cloud:
    def __init__(self, bus, send):
        self.counts, self.replicas, self.instances = {}, {}, {}
        self._bus, self._send = bus, send
        self._done, self._newest_scale = set(), {}

    async def run(self):
        log, topic = self._bus.log, self._bus.topics.commands
        async with log.read(topic, dict.fromkeys(await log.offsets(topic), 0)) as reader:
            while True:
                for records in (await reader.poll(1000)).values():
                    for command in (decode_command(record.value) for record in records):
                        if command.id not in self._done:
                            self._done.add(command.id)
                            await self._carry_out(command)

    async def report(self):
        while True:
            await asyncio.sleep(REPORT_S)
            for app in list(self.counts):
                await self._count(app)
            for replica, start in list(self.replicas.items()):
                await self._replica(replica, start, "ready")
            for app in sorted({start.app for start in self.replicas.values()}):
                ids = [replica for replica, start in self.replicas.items() if start.app == app]
                await self._send(events.Inventory, app=app, deployment="llm", ids=ids)
            for cloud_id in list(self.instances):
                await self._instance(cloud_id, "running")
            await self._send(events.Inventory, pool="gpu", ids=list(self.instances))

    async def _carry_out(self, command):
        match command:
            case commands.Scale(app=app, control="count") if command.seq > self._newest_scale.get(app, 0):
                self._newest_scale[app], self.counts[app] = command.seq, command.replicas
                await self._count(app)
            case commands.ReplicaStart(replica=replica):
                self.replicas[replica] = command
                await self._replica(replica, command, "ready")
            case commands.ReplicaStop(replica=replica) if replica in self.replicas:
                await self._replica(replica, self.replicas.pop(replica), "stopped")
            case commands.InstanceLaunch(request_id=request):
                for index in range(command.shape["a10"]):
                    self.instances[f"{request}-{index}"] = request
                    await self._instance(f"{request}-{index}", "running")
            case commands.InstanceDrain(cloud_id=cloud_id):
                await self._instance(cloud_id, "drained")
            case commands.InstanceTerminate(cloud_id=cloud_id):
                self.instances.pop(cloud_id, None)
                await self._instance(cloud_id, "terminated")

    async def _count(self, app):
        count = self.counts[app]
        await self._send(events.ScaleObserved, app=app, deployment="llm", replicas=count, ready=count)

    async def _replica(self, replica, start, status):
        known = {"version": start.version, "ordinal": start.ordinal, "placement": start.placement}
        await self._send(events.ReplicaStatus, app=start.app, deployment="llm", replica=replica, status=status, **known)

    async def _instance(self, cloud_id, status):
        fields = {"cloud_id": cloud_id, "node_type": "a10", "request_id": self.instances.get(cloud_id)}
        await self._send(events.InstanceStatus, pool="gpu", status=status, **fields)
