"""The latency model: what turns a graph into a latency, an interval and warnings.

Start at `latency.LatencyModel`. `parameters.FittedParameters` lists the parts that it is made of.
"""
