//! Internal to davy: the operator families.
