"""Keep torch's threads fast on cores that other programs use too."""

import os


def brief_spinning() -> dict[str, str]:
    """What a process's environment needs before it imports torch. The user's own value stands.

    By default an OpenMP thread spins for milliseconds after each operation. If it shares a core
    with the thread that it waits for, every operation then takes that long.
    """
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "1000")}
