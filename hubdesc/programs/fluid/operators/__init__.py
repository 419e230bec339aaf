"""The operators that hubdesc runs, and the attribute values that it honours."""

from collections.abc import Mapping
from types import MappingProxyType

from hubdesc.programs.fluid.operators import detection, images, numeric, sequences, tensors
from hubdesc.programs.fluid.schema import Schema

FAMILIES: Mapping[str, Mapping[str, Schema]] = MappingProxyType(
    {
        "Activations": numeric.ACTIVATIONS,
        "Arithmetic": numeric.ARITHMETIC,
        "Reductions": numeric.REDUCTIONS,
        "Creation": tensors.CREATION,
        "Tensors": tensors.TENSORS,
        "Indexing": tensors.INDEXING,
        "Images": images.IMAGES,
        "Normalization": images.NORMALIZATIONS,
        "Sequences": sequences.SEQUENCES,
        "Detection": detection.DETECTION,
        "Quantization": numeric.QUANTIZATION,
        "Control flow": sequences.CONTROL,
    }
)
OPERATORS: Mapping[str, Schema] = MappingProxyType(
    {name: schema for family in FAMILIES.values() for name, schema in family.items()}
)
