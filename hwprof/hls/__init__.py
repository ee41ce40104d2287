"""The Zynq engine: HLS C, fixed point, the cycle model and AMD's reports."""
