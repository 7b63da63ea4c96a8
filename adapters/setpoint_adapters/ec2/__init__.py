"""Pools on Amazon EC2. `notices` works without the `ec2` extra, so this file imports nothing."""
