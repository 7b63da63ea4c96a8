"""moto's EC2 on loopback, behind a thin layer for what it lacks: tokens, capacity, lag and spot notices."""

import logging
import os
import threading
from urllib.parse import urlencode
from xml.etree import ElementTree

import botocore.session
from werkzeug import Request, Response
from werkzeug.serving import make_server
from werkzeug.test import Client

from support.servers.process import HOST

IMAGE = "ami-0123456789abcdef0"


class Ec2Server:
    """`capacity` is what is left, and `errors` a code to answer with, by instance type or action.

    The instances in `unlisted` are unknown to every call, and those in `reclaiming` have had their notice. After
    `lose_answers`, a launch happens but its answer is a server error. `calls` holds the parameters of each request.
    While some instances are `in_outage`, as is their zone, `DescribeInstances` fails unless it names only others.
    """

    def __init__(self):
        os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        from moto.server import create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = Client(create_backend_app("ec2"))
        self._server = make_server(HOST, 0, Request.application(self._answer))
        self.url = f"http://{HOST}:{self._server.port}"
        self.client = botocore.session.get_session().create_client("ec2", endpoint_url=self.url)
        self.reset()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.client.close()

    def reset(self):
        self.capacity, self.errors, self.calls, self._tokens = {}, {}, [], {}
        self.unlisted, self.reclaiming, self.lose_answers = set(), set(), False
        self.in_outage = set()

    def instances(self, installation):
        found = self.client.describe_instances(
            Filters=[{"Name": "tag:setpoint:installation", "Values": [installation]}]
        )
        return {each["InstanceId"]: each for group in found["Reservations"] for each in group["Instances"]}

    def states(self, installation):
        return sorted(each["State"]["Name"] for each in self.instances(installation).values())

    def _answer(self, request):
        call = request.form.to_dict()
        self.calls.append(call)
        if code := self.errors.get(call["Action"]) or self.errors.get(call.get("InstanceType")):
            return _error(code)
        named = {value for key, value in call.items() if key.startswith("InstanceId.")}
        match call["Action"]:
            case "DescribeInstances" if self.in_outage and (not named or named & self.in_outage):
                return _error("InternalError")
            case "RunInstances":
                launched = self._launch(request, call)
                return _error("InternalError") if self.lose_answers else launched
            case "TerminateInstances" | "DescribeInstances" if named.intersection(self.unlisted):
                return _error("InvalidInstanceID.NotFound")
            case "DescribeSpotInstanceRequests":
                items = "".join(f"<item><instanceId>{each}</instanceId></item>" for each in self.reclaiming)
                return Response(f"<Response><spotInstanceRequestSet>{items}</spotInstanceRequestSet></Response>")
            case "DescribeInstances" if self.unlisted:
                return Response(self._without_unlisted(self._pass_on(request, call).data))
        return self._pass_on(request, call)

    def _launch(self, request, call):
        token, kind = call["ClientToken"], call.get("InstanceType")
        if token in self._tokens:
            first, answer = self._tokens[token]
            return answer if call == first else _error("IdempotentParameterMismatch")
        count = min(int(call["MaxCount"]), self.capacity.get(kind, 10_000))
        if count < int(call["MinCount"]):
            return _error("InsufficientInstanceCapacity")
        if kind in self.capacity:
            self.capacity[kind] -= count
        self._tokens[token] = call, self._pass_on(request, call | {"MinCount": count})  # moto launches MinCount.
        return self._tokens[token][1]

    def _without_unlisted(self, listing):
        root = ElementTree.fromstring(listing)
        for group in root.findall(".//{*}instancesSet"):
            group[:] = [each for each in group if each.findtext("{*}instanceId") not in self.unlisted]
        return ElementTree.tostring(root)

    def _pass_on(self, request, call):
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        answer = self._moto.post("/", data=urlencode(call), headers=headers)
        return Response(answer.data, answer.status_code)


def _error(code):
    status = 500 if code.startswith(("Insufficient", "Internal")) else 400
    error = f"<Error><Code>{code}</Code><Message>EC2 says {code}</Message></Error>"
    return Response(f"<Response><Errors>{error}</Errors></Response>", status)
