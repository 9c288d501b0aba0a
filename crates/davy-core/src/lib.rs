//! Internal to davy: tensors, autograd and the op table.
