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
# Stands for a tensor, by its `key` in the optimizer's safetensors file.
TENSOR = "hubdesc.Tensor"

KNOWN_NAMES: frozenset[str] = (
    OPTIMIZERS | SCHEDULES | {CUSTOM_OPTIMIZER, CUSTOM_SCHEDULE, UNDESCRIBED, TENSOR}
)
