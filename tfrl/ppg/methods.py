"""The ways to solve and differentiate. They are settings, and need no TensorFlow."""

from tfrl.problems.ode.methods import (
    Backsolve as Backsolve,
    Euler as Euler,
    Interpolating as Interpolating,
    Quadrature as Quadrature,
)
