import pytest
import torch

pytest.register_assert_rewrite("oracle")

# Tests run in two processes, where the oracle's waiting threads would only take the other's core.
torch.set_num_threads(1)
