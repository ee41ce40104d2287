"""The shrinking task: cuts a trained model until it meets a latency, and repairs it to follow the original."""
