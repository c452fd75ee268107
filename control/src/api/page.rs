//! Lists, a page at a time. A cursor is the last item's key, so changes between pages skip and repeat nothing.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::page_size;

use super::Result;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    /// How many items, from 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub(super) struct Page<T> {
    pub items: Vec<T>,
    /// Null on the last page.
    pub next: Option<String>,
}

impl Paging {
    pub fn limit(&self) -> Result<usize> {
        page_size(self.limit)
    }

    /// The first page of `items`, which come in order from the cursor on.
    pub fn cut<T>(&self, mut items: impl Iterator<Item = T>, key: impl Fn(&T) -> String) -> Result<Page<T>> {
        let page: Vec<_> = items.by_ref().take(self.limit()?).collect();
        Ok(Page { next: items.next().and(page.last()).map(key), items: page })
    }

    /// Likewise for all the items, in any order.
    pub fn by_name<'a, T: 'a>(
        &self,
        items: impl Iterator<Item = &'a T>,
        name: impl Fn(&T) -> &String,
    ) -> Result<Page<&'a T>> {
        let mut items: Vec<_> = items.filter(|item| Some(name(item)) > self.after.as_ref()).collect();
        items.sort_unstable_by_key(|item| name(item));
        self.cut(items.into_iter(), |item| name(item).clone())
    }
}

impl<T> Page<T> {
    pub fn show<U>(self, show: impl FnMut(T) -> U) -> Json<Page<U>> {
        Json(Page { items: self.items.into_iter().map(show).collect(), next: self.next })
    }
}
