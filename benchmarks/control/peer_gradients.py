"""Time and error of a policy gradient in diffrax or torchdiffeq, for speed.py. The last line printed is JSON.

The file holds the weights and start states. `reference` adds to it the gradient by diffrax in float64 at 1e-11.
"""

import json
import sys

import numpy as np

from benchmarks.control.speed import HORIZON, flat, load, loosest_that_suffices, slope


def field(xp, x, w):
    """The running cost and the state's derivative, in the array library `xp`."""
    u = (xp.tanh(xp.tanh(x[:, :2] @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5])[:, 0]
    return (x[:, :2] ** 2).sum(-1) + 0.1 * u**2, slope(xp, x, u)


def with_diffrax(weights, x0, tolerance, vmap=False):
    import diffrax
    import jax
    import jax.numpy as jnp

    def loss(w, x):
        term = diffrax.ODETerm(lambda t, z, w: field(jnp, z[1], w))
        start = (jnp.zeros(len(x), x.dtype), x)
        controller = diffrax.PIDController(tolerance, tolerance)
        solution = diffrax.diffeqsolve(
            term, diffrax.Dopri5(), 0.0, HORIZON, None, start, args=w, stepsize_controller=controller
        )
        return solution.ys[0].mean()

    def row_by_row(w, x):
        return jax.vmap(loss, (None, 0))(w, x[:, None]).mean()

    gradient = jax.jit(jax.grad(row_by_row if vmap else loss))
    arguments = jax.device_put((weights, x0))
    return lambda: gradient(*arguments)


def with_torchdiffeq(weights, x0, tolerance):
    import torch
    import torchdiffeq

    torch.set_num_threads(1)
    w = [torch.tensor(each, requires_grad=True) for each in weights]

    def gradient():
        start = (torch.zeros(len(x0)), torch.tensor(x0))
        times = torch.tensor([0.0, HORIZON])
        cost, _ = torchdiffeq.odeint(lambda t, z: field(torch, z[1], w), start, times, rtol=tolerance, atol=tolerance)
        return torch.autograd.grad(cost[-1].mean(), w)

    return gradient


def add_reference(path):
    import jax

    jax.config.update("jax_enable_x64", True)
    weights, x0, _ = load(path)
    reference = flat(with_diffrax([each.astype("d") for each in weights], x0.astype("d"), 1e-11)())
    np.savez(path, *weights, x0=x0, reference=reference)


if __name__ == "__main__":
    name, path, *options = sys.argv[1:]
    peers = {"diffrax": with_diffrax, "torchdiffeq": with_torchdiffeq}
    peers["diffrax_vmap"] = lambda *given: with_diffrax(*given, vmap=True)
    print(
        json.dumps(add_reference(path) if name == "reference" else loosest_that_suffices(peers[name], path, *options))
    )
