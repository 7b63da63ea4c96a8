"""The outside world: brokers, stores, platforms, clouds and file formats."""
