"""Training in several processes and on several machines, over MPI, which loads in `init_process_group`."""

# ruff: noqa: F401

from davy.distributed import _ending
from davy.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
)
from davy.distributed._errors import DistBackendError, DistError, DistNetworkError, DistStoreError
from davy.distributed._groups import (
    Backend,
    GroupMember,
    ProcessGroup,
    default_pg_timeout,
    destroy_process_group,
    get_backend,
    get_default_backend_for_device,
    get_global_rank,
    get_group_rank,
    get_node_local_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_backend_available,
    is_initialized,
    is_torchelastic_launched,
    new_group,
    new_subgroups,
    new_subgroups_by_enumeration,
    set_timeout,
)
from davy.distributed._library import is_available
from davy.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from davy.distributed._pairs import P2POp, batch_isend_irecv, irecv, isend, recv, send
from davy.distributed._reduce_op import ReduceOp, supports_complex
from davy.distributed._work import Work

all_gather_single, reduce_scatter_single, reduce_op = all_gather_into_tensor, reduce_scatter_tensor, ReduceOp
is_gloo_available = is_mpi_available = is_nccl_available = is_available
