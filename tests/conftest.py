import pytest
import torch

pytest.register_assert_rewrite("oracle")

# Tests run in two processes, where the oracle's waiting threads would only take the other's core.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def oracle_validates_distributions():
    """A test that uses PyTorch's compiler turns that off for all later ones."""
    torch.distributions.Distribution.set_default_validate_args(True)
