//! Adds the ledger's rows up into the groups that a caller asks for.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use prost_types::Timestamp;

use super::draft::Scan;
use super::rows::{self, DAYS, Row, Subject};
use super::{Ledger, seconds};
use crate::caller::Caller;
use crate::config::{DAY, date_of};
use crate::error::{Error, Reason, Result, quoted};
use crate::proto::{GetUsageRequest, GetUsageResponse, UsageRow};
use crate::spend::Spend;
use crate::telemetry::refused;

const DEFAULT_DAYS: u64 = 30;
/// The most rows that one report reads, and about the most bytes that its groups take.
const MOST_ROWS: usize = 1_000_000;
const MOST_BYTES: usize = 3 << 20;
const MOST_LABELS: usize = 16;

#[derive(Default)]
struct Grouping {
    caller: bool,
    user: bool,
    agent: bool,
    day: bool,
    labels: BTreeSet<String>,
}

impl Grouping {
    fn parse(text: &str) -> Result<Grouping> {
        let mut by = Grouping::default();
        for name in text.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match (name, name.strip_prefix("label:")) {
                ("caller", _) => by.caller = true,
                ("user", _) => by.user = true,
                ("agent", _) => by.agent = true,
                ("day", _) => by.day = true,
                (_, Some(key)) if !key.is_empty() && by.labels.len() < MOST_LABELS => _ = by.labels.insert(key.into()),
                _ => {
                    let known = format!("caller, user, agent, day and up to {MOST_LABELS} of label:KEY");
                    let message = format!("`group_by` cannot have {}; it takes {known}", quoted(name));
                    return Err(Error::new(Reason::InvalidRequest, message));
                }
            }
        }
        Ok(by)
    }

    fn group_of(&self, Subject { day, caller, user, agent, mut labels }: Subject) -> Subject {
        let kept = |is_kept, text| if is_kept { text } else { String::new() };
        labels.retain(|key, _| self.labels.contains(key));
        let (caller, user, agent) = (kept(self.caller, caller), kept(self.user, user), kept(self.agent, agent));
        Subject { day: if self.day { day } else { 0 }, caller, user, agent, labels }
    }

    fn show(&self, Subject { day, caller, user, agent, labels }: Subject, spend: Spend) -> UsageRow {
        let day = if self.day { date_of(day * DAY) } else { String::new() };
        UsageRow { caller, user, agent, day, labels, usage: Some(spend.into()) }
    }
}

/// Whose rows to read: those that are asked for, or the caller's own if it may see no others.
fn narrowed<'a>(caller: &Caller, field: &str, asked: &'a str, own: Option<&'a str>) -> Result<Option<&'a str>> {
    match (Some(asked).filter(|asked| !asked.is_empty()), own) {
        (Some(asked), Some(own)) if asked != own => {
            let message = format!("only an administrator sees the spend of another {field}");
            Err(refused(caller, Error::new(Reason::PermissionDenied, message)))
        }
        (asked, own) => Ok(own.or(asked)),
    }
}

/// The keys of the first day that is asked for, and of the day after the last.
fn days_of(request: &GetUsageRequest) -> (String, String) {
    let whole = |time: Timestamp| time.seconds.max(0).unsigned_abs();
    let until = request.until.map(|until| (whole(until) + u64::from(until.nanos > 0)).div_ceil(DAY) * DAY);
    let last_day = until.map_or(seconds(), |until| until.saturating_sub(DAY).min(seconds()));
    let since = request.since.map_or(last_day.saturating_sub((DEFAULT_DAYS - 1) * DAY), whole);
    (format!("{DAYS}{}", date_of(since)), format!("{DAYS}{}", until.map_or("~".into(), date_of)))
}

impl Ledger {
    /// It has all of this process's spend, and the other replicas' up to about a second ago.
    pub(crate) async fn report(&self, caller: &Caller, request: GetUsageRequest) -> Result<GetUsageResponse> {
        let by = Grouping::parse(&request.group_by)?;
        let own_user = Some(&*caller.user).filter(|user| !user.is_empty() && !caller.is_admin);
        let whose = narrowed(caller, "caller", &request.caller, Some(&*caller.name).filter(|_| !caller.is_admin))?;
        let user = narrowed(caller, "user", &request.user, own_user)?;
        self.flush().await?;
        self.read_budgets().await?;

        let (mut groups, mut read, mut bytes) = (BTreeMap::<Subject, Spend>::new(), 0, 0);
        let (from, to) = days_of(&request);
        let mut days = Scan::between(&*self.store, from, to);
        while let Some(page) = days.next().await? {
            for (day, _) in page {
                if whose.is_some_and(|whose| whose != rows::caller_in(&day)) {
                    continue;
                }
                let mut of_day = Scan::under(&*self.store, &rows::rows_of(&day, user));
                while let Some(page) = of_day.next().await? {
                    read += page.len();
                    for (key, value) in page {
                        let Row { subject, usage } = rows::decode(&key, Some(value))?;
                        if request.agent.is_empty() || request.agent == subject.agent {
                            let sum = groups.entry(by.group_of(subject)).or_insert_with_key(|group| {
                                bytes += group.encoded_len() + 64;
                                Spend::default()
                            });
                            *sum = sum.plus(Spend::from(&usage));
                        }
                    }
                    if read > MOST_ROWS || bytes > MOST_BYTES {
                        let message = "the report is too large; ask for fewer days, one caller, or fewer groups";
                        return Err(Error::new(Reason::TooLarge, message));
                    }
                }
            }
        }
        Ok(GetUsageResponse {
            total: Some(groups.values().copied().fold(Spend::default(), Spend::plus).into()),
            rows: groups.into_iter().map(|(group, spend)| by.show(group, spend)).collect(),
            // A budget's use is that of all its caller's users.
            budgets: if own_user.is_some() { Vec::new() } else { self.describe_budgets(whose) },
        })
    }
}
