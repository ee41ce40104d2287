"""ONNX's functions of one tensor."""

_PLAIN = (
    "Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Gelu", "HardSwish", "Log", "Mish", "Neg", "Reciprocal", "Relu",
    "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Swish", "Tanh",
)  # fmt: skip

# The attributes that become `Activation.parameters`, in order, with ONNX's defaults.
ATTRIBUTES: dict[str, dict[str, float]] = {name: {} for name in _PLAIN} | {
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "Selu": {"alpha": 1.6732632, "gamma": 1.050701},
}
