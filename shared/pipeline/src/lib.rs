//! The planner, the workers and the finalizer.
