"""Shows `__torch_function__` the functions that are written in Python as themselves, not as their parts."""

from davy.overrides import wrap_torch_function

overridable = wrap_torch_function(lambda *args, **kwargs: (*args, *kwargs.values()))
