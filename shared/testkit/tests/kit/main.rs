//! The kit's own tests: other tests prove nothing if these fail.

mod postgres;
