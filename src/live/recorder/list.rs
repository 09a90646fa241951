//! Lists a kind in pages, so that a large cluster's objects are never all in memory.

use std::fmt::Debug;

use anyhow::Result;
use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::live::runtime::within_deadline;

const PAGE_SIZE: u32 = 500;

pub async fn for_each<K>(api: &Api<K>, mut each: impl FnMut(K)) -> Result<()>
where
    K: Clone + Debug + DeserializeOwned,
{
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = within_deadline(async { Ok(api.list(&params).await?) }).await?;
        page.items.into_iter().for_each(&mut each);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params.continue_token = Some(token),
            None => return Ok(()),
        }
    }
}
