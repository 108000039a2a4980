//! Rules, groups, history and events on disk.
