//! Tools in a Rust program's own process, with no server.

mod adapter;
mod call;
mod registry;
mod spec;

pub use adapter::{SubAgentAdapter, SubAgentContext, SubAgentRequest};
pub use call::{ToolCall, ToolOutput};
pub use registry::ToolRegistry;
pub use spec::{SubAgentToolBuilder, ToolSpec};
