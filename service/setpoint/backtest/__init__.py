"""Policies side by side on recorded traffic: the engine in closed loop with a queueing model."""
