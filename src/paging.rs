//! The size of a page and the token of the next, for every listing.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message as _;

use crate::error::{Result, invalid};
use crate::journal::Position;

const LARGEST_PAGE: usize = 500;

pub(crate) fn page_size(asked: i32, default: usize) -> Result<usize> {
    match usize::try_from(asked) {
        Ok(0) => Ok(default),
        Ok(size) => Ok(size.min(LARGEST_PAGE)),
        Err(_) => Err(invalid("`page_size` is negative")),
    }
}

/// The token of the page that begins after this place. Empty if there is none.
pub(crate) fn page_token(last: Option<&Position>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(last.map(Position::encode_to_vec).unwrap_or_default())
}

pub(crate) fn position_in(page_token: &str) -> Result<Option<Position>> {
    if page_token.is_empty() {
        return Ok(None);
    }
    let position = BASE64_URL_SAFE_NO_PAD.decode(page_token).ok().and_then(|bytes| Position::decode(&*bytes).ok());
    position.map(Some).ok_or_else(|| invalid("`page_token` is not a `next_page_token`"))
}
