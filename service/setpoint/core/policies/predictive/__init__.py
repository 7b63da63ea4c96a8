"""The predictive policy: state a service level, and it finds the cheapest count that keeps it."""

from setpoint.core.policies.predictive.policy import PredictivePolicy

__all__ = ["PredictivePolicy"]
