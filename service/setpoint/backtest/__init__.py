"""Compares policies on recorded traffic, by running the real engine in closed loop with a model of the service.

`traces` reads the traffic, and `scenario` adds the service and its objective. Each of the `candidates` is one of the
`jobs`, in which `loop` joins one of the `models` to the engine (`autoscaler`) or to one of the `rivals`, and `outcome`
scores the run. `comparison` collects the results, which `formatting` and `page` present. Every random choice is seeded,
so the same input always gives the same result.
"""
