"""Keeps a serving backend's settings in step with a deployment's `config`.

tree.py addresses a document by dotted paths. compare.py compares three documents, path by path: the last applied, the
wanted and the observed. sync.py turns the difference into `config.update` commands and follows their results.

A path that the spec never set is never touched. At most one update is in flight, and the next waits for an observation
made after its result. A backend that refuses or undoes an update is retried with backoff.
"""
