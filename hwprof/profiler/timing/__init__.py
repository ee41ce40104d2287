"""Times models while nothing else disturbs the device.

`timer` makes each of a model's `visits` between two readings of the `probe`, and `summary` turns them into a latency.
"""
