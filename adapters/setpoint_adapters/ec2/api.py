"""The four calls that Setpoint makes to EC2, and what their errors mean."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from setpoint_adapters.ec2.instances import Instance
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import shown
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.values import Opaque

if TYPE_CHECKING:
    from types_aiobotocore_ec2 import EC2Client

PAGE_SIZE = 1000
NOT_FOUND = "InvalidInstanceID.NotFound"

# After these the outcome is unknown, or waiting will help. Any other code is an answer, listed anywhere or not.
_TRY_AGAIN = frozenset(
    {
        "EC2ThrottledException",
        "ExpiredToken",
        "InternalError",
        "InternalFailure",
        "InvalidClientTokenId",
        "RequestExpired",
        "RequestLimitExceeded",
        "RequestResourceCountExceeded",
        "ServerInternal",
        "ServiceUnavailable",
        "SignatureDoesNotMatch",
        "Unavailable",
    }
)
_BAD_CREDENTIALS = "access credentials"  # `AuthFailure` says this, or else that an image or a subnet may not be used.
_RECLAIMING = ["marked-for-termination", "marked-for-stop"]


class Declined(Exception):
    """EC2 refused a call, and did nothing."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code[:253]
        self.message = message[:1000]


class Ec2Api:
    """A client of EC2.

    Each call raises `Declined` or `Unreachable`, or `Refused` for parameters that cannot be sent.
    """

    def __init__(self, client: "EC2Client") -> None:
        self._client = client

    async def run(self, parameters: Opaque) -> list[Instance]:
        shape: Any = self._client.meta.service_model.operation_model("RunInstances").input_shape
        if unknown := min(parameters.keys() - shape.members.keys(), default=None):
            raise Refused(f"unknown field {shown(unknown)}; {suggest(unknown, shape.members)}")
        with self._errors("RunInstances"):
            return list((await self._client.run_instances(**parameters))["Instances"])

    async def terminate(self, cloud_id: str) -> None:
        with self._errors("TerminateInstances"):
            await self._client.terminate_instances(InstanceIds=[cloud_id])

    async def describe(self, filters: Mapping[str, str]) -> list[Instance]:
        pages = self._client.get_paginator("describe_instances").paginate(
            Filters=[{"Name": name, "Values": [value]} for name, value in filters.items()],
            PaginationConfig={"PageSize": PAGE_SIZE},
        )
        with self._errors("DescribeInstances"):
            return [each async for page in pages for group in page["Reservations"] for each in group["Instances"]]

    async def look_up(self, cloud_ids: Sequence[str]) -> list[Instance]:
        """These instances, or none if EC2 does not know one of them. Unlike a listing, it needs only their zones."""
        try:
            with self._errors("DescribeInstances"):
                reply = await self._client.describe_instances(InstanceIds=cloud_ids)
        except Declined as error:
            if error.code != NOT_FOUND:
                raise
            return []
        return [each for group in reply["Reservations"] for each in group["Instances"]]

    async def reclaiming(self) -> Collection[str]:
        """The spot instances that have been given their two minutes' notice."""
        pages = self._client.get_paginator("describe_spot_instance_requests").paginate(
            Filters=[{"Name": "status-code", "Values": _RECLAIMING}], PaginationConfig={"PageSize": PAGE_SIZE}
        )
        with self._errors("DescribeSpotInstanceRequests"):
            return {each.get("InstanceId", "") async for page in pages for each in page["SpotInstanceRequests"]}

    @contextmanager
    def _errors(self, operation: str) -> Iterator[None]:
        where = f"EC2 at {self._client.meta.endpoint_url}"
        try:
            yield
        except ParamValidationError as error:
            raise Refused(" ".join(str(error).split())[:1000]) from None
        except ClientError as error:
            detail = error.response.get("Error", {})
            code, message = detail.get("Code") or "", detail.get("Message") or ""
            if error.operation_name != operation or _BAD_CREDENTIALS in message:
                raise Unreachable(f"no valid credentials: {code} {message[:200]}", server=where) from None
            if code in _TRY_AGAIN or code.isdigit() or not code:  # A bare HTTP status comes from a proxy.
                raise Unreachable(f"{code} {message[:200]}", server=where) from None
            raise Declined(code, message) from None
        except (BotoCoreError, OSError, RuntimeError) as error:  # A refresh of credentials may raise any of these.
            raise Unreachable(str(error) or "no answer in time", server=where) from None
