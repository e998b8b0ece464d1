//! One driver for each database.
