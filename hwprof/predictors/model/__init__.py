"""The latency model: what turns a graph into a latency, an interval and warnings."""
