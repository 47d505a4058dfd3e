//! Manifests, leases and publishing over an object store.
