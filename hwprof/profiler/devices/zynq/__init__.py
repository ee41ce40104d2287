"""The `zynq` device: a board, AMD's tools, or the cycle model."""
