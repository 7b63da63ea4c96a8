"""The models that stand in for a service.

`shared_queue` has alike requests behind one queue. `fleet` has LLM servers (`server`) behind a router, each with a
queue and a batch of its own. Both are a `Service`, which the loop scales, advances and asks for metrics.
"""
