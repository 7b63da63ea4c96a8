"""Pools on Amazon EC2."""

from setpoint_adapters.ec2.platform import open_ec2

__all__ = ["open_ec2"]
