//! The resource-group tree, its selectors and its scheduler.
