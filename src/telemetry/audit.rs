//! The audit trail: who did what, and from where. Never the content.

/// The target of audit lines.
pub(crate) const TARGET: &str = "baton::audit";

/// Writes one line of the audit trail: `audit!(caller, "action", field = value, ...)`.
macro_rules! audit {
    ($caller:expr, $action:literal $(, $($field:tt)+)?) => {{
        let caller: &$crate::caller::Caller = $caller;
        tracing::info!(
            target: $crate::telemetry::audit::TARGET,
            audit = true,
            action = $action,
            caller = caller.name,
            user = Some(&caller.user).filter(|user| !user.is_empty()),
            peer = caller.address.map(tracing::field::display),
            $($($field)+,)?
            "audit"
        )
    }};
}

pub(crate) use audit;
