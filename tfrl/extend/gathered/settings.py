"""What a config is made of. None of it needs TensorFlow."""

from tfrl.core.settings import (
    Activation as Activation,
    BatchSize as BatchSize,
    Capacity as Capacity,
    Count as Count,
    Fraction as Fraction,
    LayerSize as LayerSize,
    Natural as Natural,
    NonNegative as NonNegative,
    Positive as Positive,
    Range as Range,
    Settings as Settings,
    Sizes as Sizes,
    UpdateRate as UpdateRate,
    checked as checked,
)
