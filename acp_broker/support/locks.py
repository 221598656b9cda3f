"""Advisory file locks. The kernel frees them when the last process that holds one ends, however it ends."""

import fcntl


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def lock(descriptor: int, *, shared: bool = False) -> None:
    import anyio

    # A blocking flock cannot be cancelled, and no event announces that a lock is free.
    while not try_lock(descriptor, shared=shared):  # noqa: ASYNC110
        await anyio.sleep(0.025)
