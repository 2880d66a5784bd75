//! The types that AWS's responses share. EC2 sends an unset value as an empty element, so fields
//! are read as text.

use stado_core::prelude::*;

/// An answer that holds a list.
pub(crate) trait Page: DeserializeOwned {
    type Item;

    /// The items, and the token of the next page.
    fn into_parts(self) -> (Vec<Self::Item>, Option<String>);
}

/// Declares a [`Page`] of EC2's whose items are in the element `$set`, which must be there.
macro_rules! page {
    ($page:ident, $set:literal, $item:ty) => {
        #[derive(serde::Deserialize)]
        pub(crate) struct $page {
            #[serde(rename = $set)]
            set: $crate::wire::Set<$item>,
            #[serde(rename = "nextToken")]
            next_token: Option<String>,
        }

        impl $crate::wire::Page for $page {
            type Item = $item;

            fn into_parts(self) -> (Vec<$item>, Option<String>) {
                (self.set.item, self.next_token)
            }
        }
    };
}
pub(crate) use page;

#[derive(Deserialize)]
pub(crate) struct Set<T> {
    #[serde(default = "Vec::new")]
    pub(crate) item: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Tag {
    key: String,
    value: String,
}

impl Set<Tag> {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.item.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    pub(crate) fn name(&self) -> &str {
        self.get("Name").unwrap_or_default()
    }
}
