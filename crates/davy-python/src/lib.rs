//! Internal to davy: the Python extension module.
