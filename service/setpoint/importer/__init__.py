"""`setpoint import`: from HorizontalPodAutoscalers and KEDA's ScaledObjects to specs in shadow mode.

Each converter takes the fields that it understands out of a manifest. Whatever is left is then reported, so a field
that is new to Kubernetes or KEDA is never dropped in silence.
"""
