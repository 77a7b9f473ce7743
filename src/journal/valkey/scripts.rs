//! The scripts in `lua/`. Each is the prelude, the parts that it needs, and its own file, and may be run twice with no
//! harm.

use std::sync::LazyLock;

use redis::Script;

macro_rules! scripts {
    ($($name:ident = $($file:literal),+;)+) => {
        $(pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("lua/prelude.lua"), $(include_str!(concat!("lua/", $file, ".lua"))),+))
        });)+
    };
}

scripts! {
    ADOPT = "protobuf", "jobs", "adopt";
    APPEND = "staging", "write", "jobs", "append";
    CALL = "call";
    CLAIM = "protobuf", "wanted", "claim";
    CLAIM_JOBS = "jobs", "claim_jobs";
    CREATE = "staging", "write", "create";
    ENTRIES = "entries";
    ERASE = "erase";
    FINISH_JOB = "jobs", "finish_job";
    GET = "staging", "get";
    GREET = "greet";
    HELD = "held";
    HOLD = "staging", "protobuf", "wanted", "hold";
    NOTES = "notes";
    OPEN_QUESTIONS = "open_questions";
    OWNER = "owner";
    PUT_JOB = "jobs", "put_job";
    READ = "staging", "read";
    RELEASE = "release";
    RENEW = "renew";
    REWRITE = "staging", "rewrite";
    SEARCH = "staging", "search";
    SET_NOTE = "set_note";
    SET_REMOTE_CANCEL = "set_remote_cancel";
    STAGE = "staging", "stage";
    SUMMARY = "summary";
    SWAP_CLOSING = "jobs", "swap_closing";
    SWEEP = "protobuf", "sweep";
    TRANSIT = "staging", "transit";
}
