//! The AWS services behind Data Pump's traits.
