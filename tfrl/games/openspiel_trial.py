"""Trying an OpenSpiel game in a process of its own, which runs this file and so must import nothing of tfrl's.

Many games do not check their parameters: hanabi(players=6) aborts, and blotto(coins=100000) takes all memory.
"""

import contextlib
import functools
import random
import signal
import subprocess
import sys
import time

_MOST_BYTES = 2**31
_MOST_SECONDS = 60
_LOADING_SECONDS = 5  # of the processor's time
_PLAYING_SECONDS = 0.2
_HANDS = 3
_OUT_OF_MEMORY = 77


@functools.cache
def require_harmless(name: str) -> None:
    """Raises if loading or playing the game of this name would end or hang the process. Defaults are trusted."""
    if "=" not in name:
        return
    command = [sys.executable, __file__]
    try:
        status = subprocess.run(command, input=name.encode(), capture_output=True, timeout=_MOST_SECONDS).returncode
    except subprocess.TimeoutExpired:
        raise ValueError(f"{name} is too large: a first hand takes over {_MOST_SECONDS} s. Lower its sizes.") from None
    if status == _OUT_OF_MEMORY:
        raise ValueError(f"{name} is too large: one hand takes over {_MOST_BYTES >> 30} GiB. Lower its sizes.")
    if sys.platform == "linux" and status == -signal.SIGPROF:
        raise ValueError(f"{name} is too large: it takes over {_LOADING_SECONDS} s to set up. Lower its sizes.")
    if status:
        raise ValueError(f"OpenSpiel crashes on {name}. Give parameters within the range that the game supports.")


def _play(name: str) -> None:
    import pyspiel

    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.setitimer(signal.ITIMER_PROF, _LOADING_SECONDS)
    game = pyspiel.load_game_as_turn_based(name)
    game.new_initial_state()
    if sys.platform == "linux":
        signal.setitimer(signal.ITIMER_PROF, 0)  # Play may be slow for good reason: bridge solves each deal.
    features = "information_state" if game.get_type().provides_information_state_tensor else "observation"
    generator = random.Random(0)
    deadline = time.process_time() + _PLAYING_SECONDS
    for _ in range(_HANDS):
        state = game.new_initial_state()
        while not state.is_terminal():
            if not state.is_chance_node():
                getattr(state, f"{features}_tensor")()
            state.apply_action(generator.choice(state.legal_actions()))
            if time.process_time() > deadline:
                return
        state.returns()


if __name__ == "__main__":
    try:
        _play(sys.stdin.buffer.read().decode())
    except MemoryError:
        sys.exit(_OUT_OF_MEMORY)
    except Exception:  # The caller survives such an error, and meets it for itself.
        sys.exit(0)
