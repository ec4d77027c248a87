"""Compiled environments."""

from tfrl.envs.compiled import CompiledEnv, Step

__all__ = ["CompiledEnv", "Step"]
