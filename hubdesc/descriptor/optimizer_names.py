"""The names that a stored optimizer may use besides the registry's, readable without Paddle."""

OPTIMIZERS = frozenset(
    {
        *("ASGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS"),
        *("Lamb", "Momentum", "NAdam", "RAdam", "RMSProp", "Rprop", "SGD"),
    }
)
SCHEDULES = frozenset(
    {
        *("CosineAnnealingDecay", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialDecay"),
        *("InverseTimeDecay", "LambdaDecay", "LinearLR", "LinearWarmup", "MultiStepDecay"),
        *("MultiplicativeDecay", "NaturalExpDecay", "NoamDecay", "OneCycleLR", "PiecewiseDecay"),
        *("PolynomialDecay", "ReduceOnPlateau", "StepDecay"),
    }
)

# A class that is not exactly one of Paddle's.
CUSTOM_OPTIMIZER = "hubdesc.CustomOptimizer"
CUSTOM_SCHEDULE = "hubdesc.CustomSchedule"
# Stands where a value could not be stored, such as a lambda, and gives its `type`.
UNDESCRIBED = "hubdesc.Undescribed"
# Stand for a tensor and a NumPy array, by its `key` in a safetensors file.
TENSOR = "hubdesc.Tensor"
ARRAY = "hubdesc.Array"
# The state in a .pdopt, which names no class and holds no settings.
BARE_STATE = "hubdesc.OptimizerState"

KNOWN_NAMES: frozenset[str] = (
    OPTIMIZERS | SCHEDULES | {CUSTOM_OPTIMIZER, CUSTOM_SCHEDULE, UNDESCRIBED, TENSOR, ARRAY, BARE_STATE}
)
