"""An event-driven autoscaler for model serving."""
