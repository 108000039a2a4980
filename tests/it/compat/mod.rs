//! The proxy beside other people's programs. `make compat` runs all of this.

mod client_suite;
mod frameworks;
mod java_regex;
mod maintenance;
mod superset;
mod tour;
