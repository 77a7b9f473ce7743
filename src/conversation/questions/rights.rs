//! Who may answer a question, and who may withdraw it.

use crate::caller::Caller;
use crate::error::{Error, Reason};
use crate::journal::Record;

/// Whether the work that asks is the caller's, or lies below work that is.
pub(super) fn is_in_its_tree(caller: &Caller, asking: &Record) -> bool {
    caller.owns(asking) || asking.ancestors.iter().any(|above| caller.is(&above.ancestor.caller, &above.user))
}

pub(super) fn may_answer(caller: &Caller, asking: &Record, approvers: &[String]) -> bool {
    if approvers.is_empty() { is_in_its_tree(caller, asking) } else { approvers.contains(&caller.name) }
}

/// Withdrawing runs nothing, so it is open to all who could cancel the work or answer it.
pub(super) fn may_withdraw(caller: &Caller, asking: &Record, approvers: &[String]) -> bool {
    caller.is_admin || is_in_its_tree(caller, asking) || approvers.contains(&caller.name)
}

/// For a caller that knows of the question, and may not answer it.
pub(super) fn not_an_approver(caller: &Caller, asking: &Record) -> Error {
    let message = format!(
        "caller {:?} may not answer its question {}, which waits in the inbox of those who may (see `approvers`)",
        caller.name,
        asking.id()
    );
    Error::new(Reason::PermissionDenied, message).of_agent(&asking.delegation.agent).with("delegation_id", asking.id())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Above;
    use crate::proto::Ancestor;

    #[test]
    fn approvers_take_the_place_of_the_tree_and_an_administrator_is_not_one() {
        let above = Above { ancestor: Ancestor { caller: "top".into(), ..Ancestor::default() }, user: "ann".into() };
        let asking = Record { caller: "middle".into(), ancestors: vec![above], ..Record::default() };
        for (name, user, with_none, with_approvers, withdraws) in [
            ("middle", "", true, false, true),
            ("top", "", true, false, true),
            ("top", "ann", true, false, true),
            ("top", "bob", false, false, false),
            ("oncall", "", false, true, true),
            ("admin", "", false, false, true),
            ("other", "", false, false, false),
        ] {
            let caller =
                Caller { name: name.into(), user: user.into(), is_admin: name == "admin", ..Caller::default() };
            let approvers = ["oncall".to_owned()];
            let may = (may_answer(&caller, &asking, &[]), may_answer(&caller, &asking, &approvers));
            assert_eq!(may, (with_none, with_approvers), "{name} {user}");
            assert_eq!(may_withdraw(&caller, &asking, &approvers), withdraws, "{name} {user}");
        }
    }
}
