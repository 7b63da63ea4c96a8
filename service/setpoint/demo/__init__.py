"""`setpoint demo`: the real worker and actuator, on in-memory adapters and a simulated cloud."""
