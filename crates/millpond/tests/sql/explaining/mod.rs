//! What a pool says about itself.

mod errors;
mod logs;
mod verdict;
