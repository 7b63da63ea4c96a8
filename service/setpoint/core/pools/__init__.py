"""Pools of cloud instances."""
