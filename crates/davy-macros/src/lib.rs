//! Internal to davy: the attribute that declares ops.
