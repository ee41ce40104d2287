"""The Zynq engine: HLS C, fixed point, the cycle model and AMD's reports.

The engine is a fixed accelerator, which runs any supported network from a program in DDR. `generate` takes a model
through these steps:

1. `design` chooses the engine's size, and defines lane, vector, block, tile, patch and beat.
2. `lowering` turns the graph into layers (map, view, template), and cuts those into tiles (term, step, tap).
3. `quantise` chooses the fixed-point scales, and rounds the weights.
4. `codegen` writes the C, the scripts, the weights and the program (descriptor).
5. `timing` estimates the cycles (stage, turn), and `verify` checks the C.
"""
