"""JAX initialization, and the flags that select its devices and hosts."""

import os
import sys

from kg_core.errors import InputError
from kg_core.options import DEVICE_KINDS

from .command import Command

_MAX_COMPILATION_CACHE_BYTES = 500_000_000
_HOST_FLAGS = ("coordinator", "processes", "process_index")


def define_device_flag(command: Command) -> None:
    command.define_flag(
        str, "device", None, f"The required device type. One of: {', '.join(DEVICE_KINDS)}. Default: JAX's choice."
    )


def define_host_flags(command: Command) -> None:
    command.define_flag(str, "coordinator", None, "For multi-host training, the ADDRESS:PORT of process 0.")
    command.define_flag(int, "processes", None, "The number of processes that run this command together.")
    command.define_flag(int, "process_index", None, "This process's index, from 0. Only process 0 writes to --out.")


def _enable_compilation_cache() -> None:
    """Keeps compiled code between commands, unless the user has configured JAX's cache."""
    from platformdirs import user_cache_path

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(user_cache_path("kg-complete") / "compiled")
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(_MAX_COMPILATION_CACHE_BYTES)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def _redirect_native_stdout() -> None:
    """Sends native code's output to stderr, because Gloo, JAX's CPU collectives library, logs to descriptor 1."""
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)


def init_jax(command: Command) -> None:
    """Applies the device and host flags. Call it before importing JAX, which reads the environment on import."""
    _enable_compilation_cache()
    if host_options := command.get_flag_values(*filter(command.is_flag_set, _HOST_FLAGS)):
        if len(host_options) < len(_HOST_FLAGS):
            set_flags = " and ".join(f"--{name}" for name in host_options)
            raise InputError(f"--coordinator, --processes and --process_index go together; got only {set_flags}.")
        from kg_core.runtime.distributed import join_hosts

        join_hosts(**host_options)
        _redirect_native_stdout()
    if command.is_flag_set("device"):
        from kg_core.runtime.devices import use_device

        use_device(command.flags.device)
