//! Counters, histograms and the ring of recent events.
