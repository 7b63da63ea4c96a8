"""The real worker on in-memory adapters and virtual time, under faults that a seed decides."""
