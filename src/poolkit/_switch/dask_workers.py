"""Switches poolkit on in the workers of Dask's distributed clusters, by a plugin that each client registers.

It reaches the default client, and every later one: Dask calls `dask_setup` as a client connects.
"""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls, allow-subclassing-any

import contextlib
import logging
import weakref
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import dask
import distributed

_PLUGIN = "poolkit"

_cuda: bool | None = None  # None while it is off
_settings = ExitStack()
_clients: weakref.WeakSet[Any] = weakref.WeakSet()

# Dask would announce this module three times for each client.
logging.getLogger("distributed.preloading").addFilter(
    lambda record: record.levelno > logging.INFO or record.args != (__name__,)
)


def enable(cuda: bool) -> AbstractContextManager[object]:
    undo = ExitStack()
    undo.callback(_switch_to, _cuda)
    _switch_to(cuda)
    return undo


def disable() -> None:
    _switch_to(None)


def dask_setup(client: Any) -> Any:
    """Registers the plugin with a client that connects.

    Returns what to await if its event loop calls this.
    """
    # A worker inherits Dask's settings, so the client that a task opens comes here too.
    if _cuda is None or client.id.startswith("Client-worker"):
        return None
    _clients.add(client)
    return client.register_plugin(_plugin(_cuda), _PLUGIN)


def _switch_to(cuda: bool | None) -> None:
    global _cuda
    if cuda == _cuda:
        return
    _settings.close()
    _cuda, clients = cuda, set(_clients)
    _clients.clear()
    if cuda is not None:
        _settings.enter_context(dask.config.set(_preload_settings()))
        with contextlib.suppress(ValueError):  # There is none yet.
            clients.add(distributed.default_client())
    for client in clients:
        if client.status == "running":
            action = _unregister if cuda is None else dask_setup
            client.loop.add_callback(action, client) if client.asynchronous else action(client)


def _unregister(client: Any) -> Any:
    # Another client of the cluster may have done it, and a worker that is closing has dropped its plugins.
    with contextlib.suppress(ValueError, KeyError, OSError):
        return client.unregister_worker_plugin(_PLUGIN)


def _preload_settings() -> dict[str, Any]:
    modules, arguments = (dask.config.get(f"distributed.client.{key}") for key in ("preload", "preload-argv"))
    modules = [modules] if isinstance(modules, str) else modules
    has_a_list_each = arguments and not isinstance(arguments[0], str)
    return {
        "distributed.client.preload": [*modules, __name__],
        "distributed.client.preload-argv": [*arguments, []] if has_a_list_each else arguments,
    }


def _plugin(cuda: bool) -> Any:
    # A class inside a function is pickled whole, so a worker that lacks poolkit still starts.
    class SwitchOn(distributed.WorkerPlugin):
        undo = None

        def setup(self, worker: Any) -> None:
            try:
                from poolkit._switch.libraries import enable_in_worker
            except ImportError as error:
                logging.getLogger("distributed.worker").warning("poolkit is off in this worker: %s", error)
            else:
                self.undo = enable_in_worker(cuda)

        def teardown(self, worker: Any) -> None:
            if self.undo is not None:
                self.undo.__exit__(None, None, None)

    return SwitchOn()
