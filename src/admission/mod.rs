//! The policy in force, slots, live statements and the watchdog.
