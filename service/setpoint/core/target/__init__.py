"""The third step of a decision: from a policy's recommendation to the deployment's target.

The `Recommender` runs the policy when it is due. The `TargetResolver` then applies, in order, the fallback for missing
metrics, the bounds as schedules set them, and the spares; a pin overrides them all. Whatever the policy, silence holds
the target, only a measured zero reaches zero, and bounds apply at once.
"""
