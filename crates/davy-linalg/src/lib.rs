//! Internal to davy: decompositions and Fourier transforms of plain slices.
//! Use the `davy` crate; nothing here is stable.

#![forbid(unsafe_code)]
