//! The kit's own tests: other tests prove nothing if these fail.

mod faults;
mod judge;
mod postgres;
