//! Tests through the public doors of the built binary.
