"""The rules that spell the operators of Paddle 1 and 2 in those of the graph."""

from collections.abc import Mapping
from types import MappingProxyType

from hubdesc.graph.fluid.rules import (
    activations,
    arithmetic,
    detection,
    images,
    indexing,
    namesakes,
    normalizations,
    numerics,
    sequences,
    tensors,
)
from hubdesc.graph.fluid.schema import Rule

FAMILIES: Mapping[str, Mapping[str, Rule]] = MappingProxyType(
    {
        "Activations": activations.ACTIVATIONS,
        "Arithmetic": arithmetic.ARITHMETIC,
        "Reductions": arithmetic.REDUCTIONS,
        "Statistics": numerics.STATISTICS,
        "Linear algebra": numerics.LINEAR_ALGEBRA,
        "Signals": numerics.SIGNALS,
        "Losses": numerics.LOSSES,
        "Random draws": numerics.RANDOM,
        "Creation": tensors.CREATION,
        "Tensors": tensors.TENSORS,
        "Indexing": indexing.INDEXING,
        "Images": images.IMAGES,
        "Normalization": normalizations.NORMALIZATIONS,
        "Sequences": sequences.SEQUENCES,
        "Detection": detection.DETECTION,
        "Quantization": activations.QUANTIZATION,
        "Control flow": sequences.CONTROL,
        "Added in Paddle 3": namesakes.NAMESAKES,
    }
)
RULES: Mapping[str, Rule] = MappingProxyType(
    {name: rule for family in FAMILIES.values() for name, rule in family.items()}
)
