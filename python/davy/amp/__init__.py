"""Mixed precision: `autocast` picks each op's type, and `GradScaler` keeps small gradients from vanishing."""

from davy.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from davy.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
