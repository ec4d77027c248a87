"""ODE solvers, quadrature and adjoints, as functions of tensors. Internal: `tfrl.ppg` is their public face."""
