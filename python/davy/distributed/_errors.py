"""The errors that a rank gets because of other ranks, or of the network."""


class DistError(RuntimeError):
    """Communication between ranks failed."""


class DistBackendError(DistError):
    """MPI reported an error, or a rank stalled or left."""


class DistNetworkError(DistError):
    """The ranks could not reach each other."""


class DistStoreError(DistError):
    """The ranks did not all arrive at `init_process_group`."""


class Disagreement(DistError):
    """The ranks made calls that do not fit together. Nothing was written, and the group still works."""


def name_ranks(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    if len(ranks) > 16:
        return f"ranks {', '.join(map(str, ranks[:16]))} and {len(ranks) - 16} more"
    return f"ranks {', '.join(map(str, ranks[:-1]))} and {ranks[-1]}"
