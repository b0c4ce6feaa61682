"""Where steps run: in their run's process, or on Celery workers."""

import os
from functools import cache

import dagster as dg

BROKER_VARIABLE = "METADATA_ASSETS_CELERY_BROKER"
_QUEUE = "dagster"


def on_celery() -> bool:
    return bool(os.environ.get(BROKER_VARIABLE))


def queue_is_empty() -> bool:
    """Says whether no step waits for a Celery worker."""
    import kombu

    with kombu.Connection(os.environ[BROKER_VARIABLE]) as broker:
        try:
            return not broker.channel().queue_declare(_QUEUE, passive=True).message_count
        except kombu.exceptions.ChannelError:  # In Redis an empty queue does not exist.
            return True


def chosen_executor() -> dg.ExecutorDefinition:
    """Chooses Celery if a broker is set, or else one process, since steps never overlap."""
    return _celery() if on_celery() else dg.in_process_executor


@cache
def _celery() -> dg.ExecutorDefinition:
    try:
        from dagster_celery import celery_executor
    except ModuleNotFoundError:
        raise RuntimeError(
            f"{BROKER_VARIABLE} is set. Install metadata-assets with its `celery` extra."
        ) from None
    # Dagster gets the variable's name, not its value, which may hold a password.
    address = {"env": BROKER_VARIABLE}
    executor: dg.ExecutorDefinition = celery_executor.configured(
        {"broker": address, "backend": address}, name="celery"
    )
    return executor
