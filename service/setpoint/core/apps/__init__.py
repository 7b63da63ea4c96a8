"""Apps and their deployments, where the steps of a decision are put together.

A `Deployment` holds its metric sources, its target resolver and its controller, and runs them in that order when it is
due. An `App` holds the deployments that were applied together. Where the app's policy sets the targets of several
deployments at once, that policy is an `Allocator`, which stands between their resolvers and their controllers. A
deployment that is dropped from the spec retires, and is forgotten only when nothing of it is left to stop.
"""
