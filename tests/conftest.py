import os
import tempfile

_cache = tempfile.TemporaryDirectory(prefix="tfrl-tests-")

#: How TensorFlow differs from users' in all tests but those marked `optimized_xla`.
SHORTCUTS = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # Each core has a process of its own, whose idle threads would spin on the others.
    "TF_NUM_INTRAOP_THREADS": "1",
    # Plain kernels compile in a quarter of the time.
    "XLA_FLAGS": (
        "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes "
        "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
    ),
    # A program that a test starts twice compiles once.
    "TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={_cache.name}",
}
TAKES_SHORTCUTS = "TFRL_TESTS_OPTIMIZED_XLA" not in os.environ
if TAKES_SHORTCUTS:
    for name, value in SHORTCUTS.items():
        os.environ.setdefault(name, value)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("XDG_CACHE_HOME", _cache.name)

import pytest  # noqa: E402
import support.processes  # noqa: E402
import tensorflow as tf  # noqa: E402
from hypothesis import settings  # noqa: E402

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test marked `optimized_xla` in a process of its own, since XLA reads its flags only once."""
    if not (TAKES_SHORTCUTS and pyfuncitem.get_closest_marker("optimized_xla")):
        return None
    environment = dict.fromkeys(SHORTCUTS) | {"TFRL_TESTS_OPTIMIZED_XLA": "1"}
    command = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    process = support.processes.start(*command, environment=environment, cwd=pyfuncitem.config.rootpath)
    support.processes.finish(process)
    return True


@pytest.fixture
def mirrored():
    """Two replicas, on two logical CPU devices."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def eager():
    """Runs agents without compiling them, which is much quicker for a few tiny iterations."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)
