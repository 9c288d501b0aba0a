"""Groups of ranks, and the questions that programs ask about them."""

from __future__ import annotations

import datetime
import operator
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from davy.distributed._library import is_available
from davy.distributed._work import Steps, Work, seconds

if TYPE_CHECKING:
    from davy.distributed._channel import Channel
    from davy.distributed._host import Host

default_pg_timeout = datetime.timedelta(minutes=30)
_BACKENDS = ("gloo", "nccl", "mpi")


class Backend(str):
    """A backend's name, in lower case. Each of them means MPI."""

    GLOO, NCCL, MPI, UNDEFINED = "gloo", "nccl", "mpi", "undefined"

    def __new__(cls, name: str) -> Self:
        if not isinstance(name, str):
            raise ValueError(f"a backend is named by a string, not by {name!r}")
        return super().__new__(cls, name.lower())


def _backend(caller: str, name: str) -> Backend:
    backend = Backend(name)
    if any(part.rpartition(":")[2] not in (*_BACKENDS, "undefined") for part in backend.split(",")):
        raise ValueError(f"{caller}: the backend must be one of {', '.join(_BACKENDS)}, not {name!r}")
    return backend


class ProcessGroup:
    """Ranks that take part in collectives together. `init_process_group` and `new_group` make them."""

    def __init__(self, channel: Channel, backend: Backend, description: str) -> None:
        self._channel, self._backend, self.group_desc = channel, backend, description
        self.group_name = str(channel.key)
        self._models = 0

    def rank(self) -> int:
        """This process's rank within the group."""
        return self._channel.rank

    def size(self) -> int:
        """The number of its ranks."""
        return self._channel.size

    def name(self) -> str:
        """The backend that it was asked to have."""
        return self._backend

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a ProcessGroup cannot be pickled")

    def _place(self, caller: str, role: str, rank: int | None, in_group: int | None) -> int | None:
        """The rank within the group, from the arguments `src` and `group_src`, or `dst` and `group_dst`."""
        if rank is not None and in_group is not None:
            raise ValueError(f"{caller}: give {role} or group_{role}, but not both")
        if rank is not None:
            if operator.index(rank) not in self._channel.ranks:
                raise ValueError(
                    f"{caller}: {role} is {rank}, but the group's ranks are {self._channel.ranks}"
                )
            return self._channel.ranks.index(rank)
        if in_group is not None and not 0 <= operator.index(in_group) < self.size():
            raise ValueError(f"{caller}: group_{role} is {in_group}, but the group has {self.size()} ranks")
        return None if in_group is None else operator.index(in_group)

    def _root(self, caller: str, role: str, rank: int | None, in_group: int | None) -> int:
        if (place := self._place(caller, role, rank, in_group)) is None:
            raise ValueError(f"{caller}: give {role} or group_{role}")
        return place

    def _submit(self, work: Work, hosts: Sequence[Host], is_collective: bool) -> Work:
        written = [host for host in hosts if host.is_written]
        work._tensors = [host.tensor for host in written]
        work._uploads = [host.upload for host in written if host.is_on_device]
        return self._channel.engine.submit(work, is_collective)

    def _run(
        self, name: str, steps: Steps, hosts: Sequence[Host], async_op: bool, timeout: float | None = None
    ) -> Work | None:
        work = self._submit(Work(self._channel, name, steps, timeout), hosts, True)
        # A device's tensor is copied at the call, so the next call must find this one's result in it.
        if async_op and not work._uploads:
            self._channel.engine.run_in_background()
        else:
            work.wait()
        return work if async_op else None

    def _value_of(self, name: str, steps: Steps) -> Any:
        work = self._submit(Work(self._channel, name, steps), (), True)
        work.wait()
        return work._value


class GroupMember:
    """`WORLD` is the group of all ranks. `new_group` gives `NON_GROUP_MEMBER` to those that it leaves out."""

    WORLD: ClassVar[ProcessGroup | None] = None
    NON_GROUP_MEMBER = -100


group = GroupMember
_groups: list[ProcessGroup] = []


def _is_outside(group: Any) -> bool:
    return isinstance(group, int) and group == GroupMember.NON_GROUP_MEMBER


def _resolve(caller: str, group: Any = None) -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError(f"{caller}: there is no process group; call init_process_group first")
    if group is None:
        return GroupMember.WORLD
    if _is_outside(group):
        raise ValueError(f"{caller}: rank {get_rank()} is not in this group")
    if not isinstance(group, ProcessGroup):
        raise TypeError(f"{caller}: group must be a ProcessGroup, not {type(group).__name__}")
    if group not in _groups:
        raise ValueError(f"{caller}: this group has been destroyed")
    return group


def _membership(caller: str, group: Any) -> ProcessGroup | None:
    """The group, or None on a rank outside it, where the call does nothing."""
    if not _is_outside(group):
        return _resolve(caller, group)
    warnings.warn(f"{caller}: rank {get_rank()} is not in this group, so nothing happens", stacklevel=3)
    return None


def _get_default_group() -> ProcessGroup:
    return _resolve("_get_default_group")


def _refuse(caller: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise NotImplementedError(f"{caller}: davy does not support the argument {name}")


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Joins the other ranks. A call that makes no progress for `timeout` raises, and names who is missing."""
    from davy.distributed import _world

    if is_initialized():
        raise ValueError("init_process_group: it has been called already; call destroy_process_group first")
    _refuse("init_process_group", store=store, pg_options=pg_options)
    name = _backend("init_process_group", backend or "mpi")
    limit = seconds(default_pg_timeout if timeout is None else timeout, "init_process_group")
    channel = _world.connect(init_method or "env://", rank, world_size, limit)
    GroupMember.WORLD = ProcessGroup(channel, name, "default_pg")
    _groups.append(GroupMember.WORLD)


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Ends one group or, by default, all. It waits for no other rank."""
    if _is_outside(group):
        return
    found = _resolve("destroy_process_group", group)
    for each in _groups[:] if found is GroupMember.WORLD else [found]:
        _groups.remove(each)
        each._channel.engine.release(each._channel)
    if not _groups:
        GroupMember.WORLD = None


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: datetime.timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
    sort_ranks: bool = True,
) -> Any:
    """A group of some ranks. All ranks must call it, or with `use_local_synchronization` all members."""
    from davy.distributed._channel import Channel

    world = _resolve("new_group")
    _refuse("new_group", pg_options=pg_options)
    members = [operator.index(rank) for rank in (range(world.size()) if ranks is None else ranks)]
    members = sorted(members) if sort_ranks else members
    if len(set(members)) < len(members) or not all(0 <= rank < world.size() for rank in members):
        raise ValueError(f"new_group: the ranks must be distinct and below {world.size()}, but are {members}")
    name = world._backend if backend is None else _backend("new_group", backend)
    limit = world._channel.timeout if timeout is None else seconds(timeout, "new_group")
    if not use_local_synchronization:
        world._value_of("new_group", world._channel.agree(f"new_group of {members}"))
    if world.rank() not in members:
        return None if use_local_synchronization else GroupMember.NON_GROUP_MEMBER
    if use_local_synchronization:
        world._channel.meet(members, limit)
    comm, engine = world._channel.comm, world._channel.engine
    with engine.lock:
        channel = Channel(engine, comm.Create_group(comm.group.Incl(members)), members, limit)
    _groups.append(ProcessGroup(channel, name, group_desc or "undefined"))
    return _groups[-1]


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: datetime.timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """Makes a group of each list. Returns this rank's own, or None, and all of them."""
    listed = [rank for ranks in ranks_per_subgroup_list for rank in ranks]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"new_subgroups: expected lists that share no rank, not {ranks_per_subgroup_list}")
    made = [
        new_group(ranks, timeout, backend, pg_options, False, group_desc) for ranks in ranks_per_subgroup_list
    ]
    return next((each for each in made if not _is_outside(each)), None), made


def new_subgroups(
    group_size: int | None = None,
    group: ProcessGroup | None = None,
    timeout: datetime.timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """Cuts a group into runs of `group_size` ranks. Returns this rank's own, and all of them."""
    ranks = get_process_group_ranks(group)
    if group_size is None or group_size <= 0 or len(ranks) % group_size:
        raise ValueError(f"new_subgroups: group_size must divide {len(ranks)}, but is {group_size}")
    runs = [ranks[start : start + group_size] for start in range(0, len(ranks), group_size)]
    return new_subgroups_by_enumeration(runs, timeout, backend, pg_options, group_desc)


def set_timeout(timeout: datetime.timedelta, group: ProcessGroup | None = None) -> None:
    """Changes the timeout of a group's later calls."""
    _resolve("set_timeout", group)._channel.timeout = seconds(timeout, "set_timeout")


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return GroupMember.WORLD is not None


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's rank in the group, or -1 outside it."""
    return -1 if _is_outside(group) else _resolve("get_rank", group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of the group's ranks, or -1 outside it."""
    return -1 if _is_outside(group) else _resolve("get_world_size", group).size()


def get_backend(group: ProcessGroup | None = None) -> Backend:
    """The backend that the group was asked to have."""
    return _resolve("get_backend", group)._backend


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The global ranks of its members."""
    return list(_resolve("get_process_group_ranks", group)._channel.ranks)


def get_group_rank(group: ProcessGroup, global_rank: int) -> int:
    """The rank within the group of one of its members."""
    return _resolve("get_group_rank", group)._root("get_group_rank", "rank", global_rank, None)


def get_global_rank(group: ProcessGroup, group_rank: int) -> int:
    """The global rank of one of its members."""
    found = _resolve("get_global_rank", group)
    return found._channel.ranks[found._root("get_global_rank", "rank", None, group_rank)]


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """`LOCAL_RANK`: this process's number among those of its machine."""
    if (rank := os.environ.get("LOCAL_RANK", fallback_rank)) is None:
        raise RuntimeError("get_node_local_rank: LOCAL_RANK is not set, and there is no fallback_rank")
    return int(rank)


def is_backend_available(backend: str) -> bool:
    """Whether `init_process_group` takes this name."""
    return is_available() and all(part.rpartition(":")[2] in _BACKENDS for part in backend.lower().split(","))


def get_default_backend_for_device(device: Any) -> str:
    """MPI serves every device."""
    return "mpi"


def is_torchelastic_launched() -> bool:
    """Whether `davy run --nproc` or `torchrun` started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ
