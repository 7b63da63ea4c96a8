"""Traffic as people have it, read into the arrivals of each second."""
